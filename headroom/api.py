"""How the operator's commands reach an aggregator."""

import json
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

from pydantic import Field, field_validator

from headroom.flags import JsonFlag
from heartbeat.errors import HeadroomError
from heartbeat.settings import CommandSettings

_TIMEOUT_SECONDS = 10
"""Enough for the view of a large fleet through a port-forward."""


class ApiSettings(CommandSettings):
    """The settings of a command that asks an aggregator."""

    url: str = Field("http://localhost:8080", description="the aggregator's HTTP address")
    json_: JsonFlag = False

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        scheme, given, _ = url.lower().partition("://")
        if (given and scheme not in ("http", "https")) or "@" in url:
            raise ValueError("should be the aggregator's HTTP address, such as http://localhost:8080")
        return (url if given else f"http://{url}").rstrip("/")


def fetch(settings: ApiSettings, name: str) -> dict[str, Any]:
    """The answer of /api/NAME, which has a key of that name."""
    url = f"{settings.url}/api/{name}"
    try:
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                answer = dict(json.load(response))
                return answer | {name: answer[name]}
        except HTTPError as refusal:
            raise HeadroomError(f"the aggregator has no answer: {json.load(refusal)['error']}") from None
    except (OSError, HTTPException, ValueError, TypeError, KeyError) as error:
        cause = getattr(error, "reason", "it does not answer as an aggregator does")
        raise HeadroomError(f"cannot read {url} ({cause}): set --url, or port-forward to it") from None

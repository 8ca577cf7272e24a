"""How the operator's commands reach an aggregator."""

import json
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from pydantic import Field, field_validator

from headroom.flags import JsonFlag
from headroom.logs import printable
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.settings import CommandSettings

T = TypeVar("T")
_TIMEOUT_SECONDS = 10
"""The limit on a request: enough for the view of a large fleet through a port-forward."""
_HISTORY_TIMEOUT_SECONDS = 120
"""The limit on a request for history: enough for a month's report on hundreds of pools."""


class AggregatorUrl(CommandSettings):
    """The settings of a command that asks an aggregator."""

    url: str = Field("http://localhost:8080", description="the aggregator's HTTP address")
    app: str = Field("", description="the app to ask about, where the aggregator serves several")

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        scheme, given, _ = url.lower().partition("://")
        if (given and scheme not in ("http", "https")) or "@" in url:
            raise ValueError("should be the aggregator's HTTP address, such as http://localhost:8080")
        return (url if given else f"http://{url}").rstrip("/")


class ApiSettings(AggregatorUrl):
    """The settings of a command that asks an aggregator, and can print JSON."""

    json_: JsonFlag = False


def fetch(settings: AggregatorUrl, name: str, *, key: str | None = None, **query: object) -> dict[str, Any]:
    """GET /api/NAME from the aggregator. Raises HeadroomError unless the answer has `key`, or else NAME."""
    url = f"{settings.url}/api/{name}"
    seconds = _HISTORY_TIMEOUT_SECONDS if query else _TIMEOUT_SECONDS
    query |= {"app": settings.app} if settings.app else {}
    try:
        try:
            with urlopen(f"{url}?{urlencode(query)}" if query else url, timeout=seconds) as response:
                answer = dict(json.load(response))
                return answer | {key or name: answer[key or name]}
        except HTTPError as refusal:
            cause = json.load(refusal)["error"]
            if refusal.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise UsageError(cause) from None
            raise HeadroomError(f"the aggregator has no answer: {cause}") from None
    except (OSError, HTTPException, ValueError, TypeError, KeyError) as error:
        cause = getattr(error, "reason", "it does not answer as an aggregator does")
        raise HeadroomError(f"cannot read {url} ({cause}): set --url, or port-forward to it") from None


def of_each_app(settings: AggregatorUrl, ask: Callable[[AggregatorUrl], T]) -> tuple[list[T], int]:
    """Ask about the app that --app names, or else about each that is served there.

    Returns the answers and an exit code. An app that has none is named, and hides no other's.
    """
    apps = [] if settings.app else fetch(settings, "apps")["apps"]
    for each in apps:
        if host := (each["served_at"] or "").partition(":")[0]:
            text = f"left out {each['name']}, which has other aggregators: ask {host}"
            print(f"headroom: {printable(text)}", file=sys.stderr)
    if len(names := [each["name"] for each in apps if not each["served_at"]]) < 2:
        return [ask(settings)], 0
    answers, errors = [], []
    for name in sorted(names):
        try:
            answers.append(ask(settings.model_copy(update={"app": name})))
        except HeadroomError as error:
            errors.append(f"{name}: {error}")
    if not answers:
        raise HeadroomError("; ".join(errors))
    for each in errors:
        print(f"headroom: left out {printable(each)}", file=sys.stderr)
    return answers, int(bool(errors))

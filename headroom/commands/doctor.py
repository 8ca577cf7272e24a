"""`headroom doctor`: what is wrong with a fleet."""

import json
import time
from argparse import ArgumentParser
from typing import Any

from headroom.api import ApiSettings, fetch
from headroom.flags import read_settings
from headroom.status_tables import diagnosed
from headroom.terminal import show
from heartbeat.errors import HeadroomError

_PATIENCE_SECONDS = 15
"""How long to wait for an aggregator's warm-up, which is shorter unless very many tasks are held."""


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the diagnoses. It fails if any is a fault."""
    settings = read_settings(ApiSettings, parser, arguments)
    diagnoses = _once_warm(settings)
    if settings.json_:
        print(json.dumps(diagnoses, indent=2))
    else:
        show(diagnosed(diagnoses))
    return int(any(each["severity"] == "fault" for each in diagnoses))


def _once_warm(settings: ApiSettings) -> list[dict[str, Any]]:
    """The diagnoses, once the aggregator has warmed up. Until then it would pass any fleet."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while True:
        diagnoses: list[dict[str, Any]] = fetch(settings, "diagnoses")["diagnoses"]
        if all(each["kind"] != "warming-up" for each in diagnoses):
            return diagnoses
        if time.monotonic() > give_up_at:
            raise HeadroomError(
                "the aggregator is still warming up, so nothing has been checked: see its log"
            )
        time.sleep(0.5)

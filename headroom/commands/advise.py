"""`headroom advise`: what to change in each pool, and what that would gain."""

import json
from argparse import ArgumentParser
from typing import Any

from headroom.advice_text import render_advice
from headroom.api import AggregatorUrl, ApiSettings, fetch, of_each_app
from headroom.flags import read_settings
from headroom.terminal import terminal


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the advice, of one app or of each."""
    settings = read_settings(ApiSettings, parser, arguments)
    answers, exit_code = of_each_app(settings, _once_complete)
    whole = {
        key: [row | ({"app": each["app"]} if "app" in each else {}) for each in answers for row in each[key]]
        for key in ("advice", "pools")
    }
    if settings.json_:
        print(json.dumps(whole, indent=2))
    else:
        terminal().print(render_advice(whole), soft_wrap=True)  # A line that is to be copied stays whole.
    return exit_code


def _once_complete(settings: AggregatorUrl) -> dict[str, Any]:
    """An app's advice, once every pool has been replayed. The aggregator holds each request for a while."""
    while not (answer := fetch(settings, "advice"))["complete"]:
        pass
    return answer

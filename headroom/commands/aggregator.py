"""`headroom aggregator`: the central service."""

import asyncio
import sys
from argparse import ArgumentParser

from aggregator import service
from aggregator.settings import AggregatorSettings, SharedSettings
from headroom.flags import read_settings, value_of
from headroom.logs import set_up_logging
from heartbeat.errors import UsageError

_SWITCH_SECONDS = 0.0005
"""The interpreter's thread switch interval: a tenth of the default, so that KEDA's calls wait less."""


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Run an aggregator until SIGTERM."""
    has_apps = value_of("apps", arguments) and "--help" not in arguments
    flags = (each.partition("=")[0] for each in arguments if each.startswith("--"))
    own = AggregatorSettings.model_fields.keys() - SharedSettings.model_fields.keys()
    if has_apps and (misplaced := [each for each in flags if each[2:].replace("-", "_") in own]):
        raise UsageError(
            f"with --apps, {misplaced[0]} is for each app: put it in the file, under the app's name"
        )
    settings = read_settings(SharedSettings if has_apps else AggregatorSettings, parser, arguments)
    if settings.app and not settings.apps:
        raise UsageError("--app chooses among the apps of --apps: give both, or neither")
    set_up_logging(settings)
    sys.setswitchinterval(_SWITCH_SECONDS)
    asyncio.run(service.run(settings))
    return 0

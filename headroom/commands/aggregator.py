"""`headroom aggregator`: the central service."""

import asyncio
import gc
import sys
from argparse import ArgumentParser

from aggregator import service
from aggregator.settings import AggregatorSettings
from headroom.flags import read_settings
from headroom.logs import set_up_logging

_SWITCH_SECONDS = 0.0005
"""The interpreter's thread switch interval: a tenth of the default, so that KEDA's calls wait less."""
_OBJECTS_BETWEEN_COLLECTIONS = 300_000
"""The garbage collector's threshold. Snapshots have no cycles, and walking them would stop everything."""


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Run an aggregator until SIGTERM."""
    settings = read_settings(AggregatorSettings, parser, arguments)
    set_up_logging(settings)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    asyncio.run(service.run(settings))
    return 0

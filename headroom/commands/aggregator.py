"""`headroom aggregator`"""

import asyncio
import gc
import sys
from argparse import ArgumentParser

from aggregator import service
from aggregator.settings import AggregatorSettings
from headroom.flags import read_settings
from headroom.logs import set_up_logging

_SWITCH_SECONDS = 0.0005
_OBJECTS_BETWEEN_COLLECTIONS = 300_000


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    settings = read_settings(AggregatorSettings, parser, arguments)
    set_up_logging(settings)
    # The sampler's thread must hand over quickly to a call from KEDA.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Snapshots have no cycles, and each collection would stop everything to walk them.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    asyncio.run(service.run(settings))
    return 0

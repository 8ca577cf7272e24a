"""`headroom sidecar`: the program beside each worker."""

import asyncio
from argparse import ArgumentParser

from headroom.flags import read_settings
from headroom.logs import set_up_logging
from sidecar import service
from sidecar.settings import SidecarSettings


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Run a sidecar until its pod has been drained."""
    settings = read_settings(SidecarSettings, parser, arguments)
    set_up_logging(settings)
    asyncio.run(service.run(settings))
    return 0

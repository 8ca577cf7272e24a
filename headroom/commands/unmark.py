"""`headroom unmark`: takes Headroom's marks against eviction off every pod."""

import asyncio
from argparse import ArgumentParser

from pydantic import Field

from aggregator.kubernetes.protector import unmark
from headroom.flags import read_settings
from heartbeat.errors import HeadroomError
from heartbeat.settings import CommandSettings, Names


class UnmarkSettings(CommandSettings):
    """The flags of `headroom unmark`."""

    worker_namespaces: Names = Field(description="namespaces whose pods to unmark, with commas, or * for all")


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Clear the marks, from inside a pod that has the aggregator's service account."""
    settings = read_settings(UnmarkSettings, parser, arguments)
    try:
        print(f"pods unmarked: {asyncio.run(unmark(settings.worker_namespaces))}")
    except OSError as error:
        raise HeadroomError(f"cannot unmark pods ({error}): run this in the aggregator's pod") from None
    return 0

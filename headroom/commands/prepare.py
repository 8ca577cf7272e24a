"""`headroom prepare`: an init container that puts the tap and the hook in place."""

from argparse import ArgumentParser
from pathlib import Path

from pydantic import Field

from headroom.flags import read_settings
from heartbeat.settings import CommandSettings, Prefetch
from sidecar.run_dir import RunDir


class PrepareSettings(CommandSettings):
    """The flags of `headroom prepare`."""

    run_dir: Path = Field(description="the run directory: a folder shared with the worker")
    prefetch: Prefetch = Field("keep", description="the sidecar's --prefetch: keep or fit")


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Lay out the run directory, and exit."""
    settings = read_settings(PrepareSettings, parser, arguments)
    RunDir(settings.run_dir, prefetch=settings.prefetch)
    return 0

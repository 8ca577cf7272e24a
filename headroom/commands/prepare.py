"""`headroom prepare`: an init container that puts the tap and the hook in place."""

from argparse import ArgumentParser
from pathlib import Path

from pydantic import Field

from headroom.flags import read_settings
from heartbeat.settings import CommandSettings
from sidecar.run_dir import RunDir


class PrepareSettings(CommandSettings):
    """The flags of `headroom prepare`."""

    run_dir: Path = Field(description="the sidecar's run directory")


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Lay out the run directory, and exit."""
    RunDir(read_settings(PrepareSettings, parser, arguments).run_dir)
    return 0

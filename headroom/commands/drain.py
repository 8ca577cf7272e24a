"""`headroom drain`. It runs as a preStop hook, where start-up time is grace time: standard library only."""

import os
import subprocess
import time
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

from heartbeat.errors import UsageError
from sidecar.run_dir import HOOK, REQUEST, default_path
from sidecar.tap.headroom_tap import DOORBELL

_OUTCOME_SECONDS = 2.0
"""How long to wait for a sidecar that shows no sign of life: one of its looks at the pod."""


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Drain the pod, and print the outcome."""
    parser.add_argument(
        "--run-dir",
        default=os.environ.get("HEADROOM_RUN_DIR") or str(default_path()),
        help="the sidecar's run directory; also HEADROOM_RUN_DIR (default: %(default)s)",
    )
    run_dir = Path(parser.parse_args(arguments).run_dir.strip().strip("'\""))
    if not (run_dir / HOOK).exists():
        raise UsageError(f"no sidecar has run in {run_dir}: set --run-dir to the sidecar's own")
    # The hook already knows how to ask, how to wait, and what to do when the sidecar is down.
    exit_code = subprocess.call(["/bin/sh", run_dir / HOOK, "drained"])
    print(_outcome(run_dir))
    return exit_code


def _outcome(run_dir: Path) -> str:
    """Wait for the sidecar's outcome. The hook may return first, as it cannot see a tapped worker."""
    give_up_at = time.monotonic() + _OUTCOME_SECONDS
    while time.monotonic() < give_up_at:
        with suppress(OSError):
            return (run_dir / "drained").read_text("utf-8").strip()
        with suppress(OSError):
            # A pipe opens for writing only while it has a reader.
            os.close(os.open(run_dir / DOORBELL, os.O_WRONLY | os.O_NONBLOCK))
            if (run_dir / REQUEST).exists():
                give_up_at = time.monotonic() + _OUTCOME_SECONDS
        time.sleep(0.05)
    return "the outcome is unknown: the sidecar is down, or the pod is back in service"

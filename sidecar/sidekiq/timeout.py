"""Finds a Sidekiq process's -t: for how long after SIGTERM it waits, before it pushes its jobs back.

Nothing that Sidekiq publishes has it, and its title soon hides its flags.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sidecar.proc.processes import Process
from sidecar.sidekiq.command_line import DEFAULT_TIMEOUT_SECONDS, Flags, launches, title_of

_DEFAULT_CONFIG = "config/sidekiq.yml"
_SETTING = re.compile(r"^\s*:?timeout:\s*(\S*)", re.MULTILINE)
_MOST_BYTES = 256 * 1024


def flags_of(process: Process, earlier: Sequence[str]) -> Flags | None:
    """Its flags: from its command line, now or at an earlier look, or from that of a shell in front of it."""
    for command in (process.command, earlier, *(each.command for each in process.ancestors())):
        words = " ".join(command).split()
        if not title_of(command) and (found := launches(words) or launches(words, is_certain=True)):
            # Of several in one script, the longest timeout is the safe one to go by.
            return (
                found[0]
                if len(found) == 1
                else Flags((), max(one.timeout or DEFAULT_TIMEOUT_SECONDS for one in found))
            )
    return None


def timeout_of(process: Process, flags: Flags | None) -> int | None:
    """Its timeout, if its flags or its config file show it."""
    if flags and flags.timeout is not None:
        return flags.timeout
    name = flags.config if flags and flags.config else _DEFAULT_CONFIG
    path = Path(f"/proc/{process.pid}", "root" if name.startswith("/") else "cwd", name.lstrip("/"))
    try:
        values = _SETTING.findall(_read(path))
    except OSError:
        return None
    with suppress(ValueError):  # It may be ERB. Each environment may have a value of its own.
        return max(map(int, values), default=DEFAULT_TIMEOUT_SECONDS if flags else None)
    return None


def _read(path: Path) -> str:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_MOST_BYTES).decode(errors="replace")
    return ""

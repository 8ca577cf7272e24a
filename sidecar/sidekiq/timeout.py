"""Finds a Sidekiq process's -t: for how long after SIGTERM it waits, before it pushes its jobs back.

Nothing that Sidekiq publishes has it, and its title soon hides its flags.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sidecar.proc.processes import Process
from sidecar.sidekiq.command_line import DEFAULT_TIMEOUT_SECONDS, Flags, launches, title_of

_DEFAULT_CONFIGS = ("config/sidekiq.yml", "config/sidekiq.yml.erb")
_ENTRY = re.compile(r"^( *):?([\w-]+):[ \t]*(\S*)", re.MULTILINE)
_TOP_TIMEOUT = re.compile(r"^:?timeout:", re.MULTILINE)
_NO_ENVIRONMENTS = ("redis", "capsules", "scheduler", "schedule")
"""Sections of the file in which `timeout` means something else."""
_MOST_BYTES = 256 * 1024


def flags_of(process: Process, earlier: Sequence[str]) -> Flags | None:
    """A Sidekiq process's flags: from its command line, now or earlier, or from a shell in front of it."""
    for command in (process.command, earlier, *(each.command for each in process.ancestors())):
        words = " ".join(command).split()
        if not title_of(command) and (found := launches(words) or launches(words, is_certain=True)):
            if len(found) == 1 or any(each.hides_timeout for each in found):
                return max(found, key=lambda each: each.hides_timeout)
            # Of several in one script, the longest timeout is the safe one to go by.
            return Flags((), max(each.timeout or DEFAULT_TIMEOUT_SECONDS for each in found))
    return None


def timeout_of(process: Process, flags: Flags | None) -> int | None:
    """A Sidekiq process's timeout, if its flags or its config file show it."""
    if flags and (flags.timeout is not None or flags.hides_timeout):
        return flags.timeout
    folder = flags.require if flags and flags.require and not flags.require.endswith(".rb") else "."
    names = [flags.config] if flags and flags.config else [f"{folder}/{each}" for each in _DEFAULT_CONFIGS]
    try:
        config = next(filter(None, (_read(process.pid, name) for name in names)), "")
    except OSError:
        return None
    if flags and flags.config and not config:  # It may have changed its folder since it read that file.
        return None
    values = timeouts_in(config)
    if (flags or values) and not _TOP_TIMEOUT.search(config):  # Its environment may set none.
        values.append(str(DEFAULT_TIMEOUT_SECONDS))
    with suppress(ValueError):  # It may be ERB. Each environment may have a value of its own.
        return max(map(int, values), default=None)
    return None


def timeouts_in(config: str) -> list[str]:
    """The values of `timeout` in a config file: at its top, and directly under each environment."""
    values, section, depth = [], "", ""
    for indent, key, value in _ENTRY.findall(config):
        section, depth = (section, depth or indent) if indent else (key, "")
        if key == "timeout" and indent == depth and section not in _NO_ENVIRONMENTS:
            values.append(value)
    return values


def _read(pid: int, name: str) -> str:
    path = Path(f"/proc/{pid}", "root" if name.startswith("/") else "cwd", name.lstrip("/"))
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_MOST_BYTES).decode(errors="replace")
    return ""

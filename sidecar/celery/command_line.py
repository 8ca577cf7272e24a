"""What a command line says about a Celery worker."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath

from heartbeat.readings import DEFAULT_QUEUE, MAX_COUNT, MAX_NAME_LENGTH, Reading, Source, merge, reading_from

# With setproctitle installed, Celery replaces its command line with this.
_TITLE = re.compile(r"\[celeryd: (?P<node>.+):MainProcess\](?: -\w+-)?(?: \((?P<arguments>.*?)\)?)?$")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?$", re.IGNORECASE)
_BEAT_FLAG = re.compile(r"--beat|-[DE]*B.*")
"""Short flags can be run together, as in -EBl info."""
_LEADING_SWITCHES = re.compile(r"^-[BDE]+(?=[A-Za-z])")
"""The short flags with no value that are run together with another, as -E is in -EQ mail."""
_BEAT_TITLE = re.compile(r"\[celery ?beat[\]:]")
_POOL_ALIASES = {"processes": "prefork"}
_CACHED_COMMANDS = 256
"""Parsed command lines to cache: more than a pod has, so each is parsed once and not at every look."""


def _parser(*options: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for spellings in options:
        parser.add_argument(*spellings.split(), nargs="?")
    return parser


_WORKER_FLAGS = _parser(
    "-n --hostname", "-Q --queues", "-X --exclude-queues", "-c --concurrency", "-P --pool", "--autoscale"
)
_GLOBAL_FLAGS = _parser("-A --app", "-b --broker", "--result-backend", "--loader", "--config", "--workdir")


@dataclass(frozen=True, slots=True)
class Launch:
    """How a process was started."""

    is_worker: bool
    """Whether the command line alone proves it a worker. Another program's needs other evidence."""
    by_celery_command: bool = False
    title_node: str | None = None
    flags: tuple[str, ...] = ()
    flags_are_celerys: bool = False
    is_beat: bool = False
    broker_url: str = field(default="", repr=False)

    @property
    def runs_beat(self) -> bool:
        """Whether it sends the periodic schedule, by itself or inside a worker."""
        return self.is_beat or (self.is_worker and any(map(_BEAT_FLAG.fullmatch, self.flags)))


def is_python(program: str) -> bool:
    """Whether a program's name is that of a Python interpreter."""
    return bool(_PYTHON.match(PurePath(program).name))


@lru_cache(_CACHED_COMMANDS)
def parse(command: tuple[str, ...]) -> Launch:
    """Read a command line, or the title that Celery puts in its place."""
    if title := _TITLE.match(" ".join(command).strip()):
        arguments = (title["arguments"] or "").split()
        return Launch(True, False, title["node"], _after_worker(arguments), _runs_worker(arguments))
    arguments = _celery_arguments(command)
    if _runs_worker(arguments):
        url = _GLOBAL_FLAGS.parse_known_args(arguments)[0].broker or ""
        return Launch(True, True, None, _after_worker(arguments), True, broker_url=url)
    is_beat = _subcommand(arguments) == "beat" or bool(command and _BEAT_TITLE.match(" ".join(command)))
    return Launch(False, flags=_after_worker(command), is_beat=is_beat)


def reading_of(launch: Launch, *, hostname: str) -> Reading:
    """What the flags say, and Celery's defaults for the name and the queues where they are silent."""
    flags = _WORKER_FLAGS.parse_known_args([_LEADING_SWITCHES.sub("-", each) for each in launch.flags])[0]
    excluded = (flags.exclude_queues or "").split(",")
    queues = tuple(
        name[:MAX_NAME_LENGTH]
        for name in (flags.queues or DEFAULT_QUEUE).split(",")
        if name and name not in excluded
    )
    node = _node_name(flags.hostname or "", hostname)
    # An autoscaling worker can grow to its maximum, whatever --concurrency says.
    sizes = re.findall(r"\d{1,9}", flags.autoscale or flags.concurrency or "")
    return merge(
        reading_from(Source.PROCESS_TABLE, node=launch.title_node),
        reading_from(
            # Another program's flags may only look like Celery's.
            Source.PROCESS_TABLE if launch.flags_are_celerys else Source.ASSUMED,
            node=node,
            queues=queues if flags.queues else None,
            concurrency=min(max(map(int, sizes), default=0), MAX_COUNT) or None,
            pool_type=_POOL_ALIASES.get(flags.pool, flags.pool),
        ),
        reading_from(Source.ASSUMED, queues=queues or None),
    )


def _celery_arguments(command: Sequence[str]) -> list[str]:
    """What follows `python celery` or `python -m celery`. Nothing if another program merely names it."""
    if not command or not is_python(command[0]):
        return []
    words = iter(command[1:])
    for word in words:
        if word in ("-X", "-W"):
            next(words, None)
        elif word == "-mcelery" or not word.startswith("-"):
            is_celery = re.search(r"(^|/|^-m)celery([./]__main__(\.py)?)?$", word)
            return list(words) if is_celery else []
    return []


def _without_global_flags(arguments: Sequence[str]) -> list[str]:
    return _GLOBAL_FLAGS.parse_known_args(arguments)[1]


def _runs_worker(arguments: Sequence[str]) -> bool:
    return _subcommand(arguments) == "worker"


def _after_worker(arguments: Sequence[str]) -> tuple[str, ...]:
    if "worker" not in arguments:
        return ()
    words = _without_global_flags(arguments)
    return tuple(words[words.index("worker") + 1 :]) if "worker" in words else ()


def _node_name(given: str, hostname: str) -> str:
    name, at, host = given.partition("@")
    if not at:
        name, host = "", given
    short, _, domain = hostname.partition(".")
    expansions = {"%h": hostname, "%n": short, "%d": domain, "%%": "%", "%i": "0", "%I": ""}
    node = f"{name or 'celery'}@{host or hostname}"
    return re.sub(r"%.", lambda found: expansions.get(found[0], found[0]), node)[:MAX_NAME_LENGTH]


def _subcommand(arguments: Sequence[str]) -> str | None:
    return next((word for word in _without_global_flags(arguments) if word[:1] != "-"), None)

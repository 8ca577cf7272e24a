"""What a command line, or the title that Sidekiq puts in its place, says about a Sidekiq process."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

DEFAULT_TIMEOUT_SECONDS = 25
"""Sidekiq's default -t: how long it waits for its jobs after SIGTERM."""

_TITLE = re.compile(r"sidekiq \d+\.\d\S* .*\[(\d{1,7}) of (\d{1,7}) busy\]( stopping)?")
_LAUNCHER = re.compile(r"j?ruby[\d.]*|bundler?[\d.]*|sidekiq")
_BEFORE_A_COMMAND = re.compile(
    r"exec|--|-[Iw].*|-?c|[;&|(\n]+|\w+=.*|(.*/)?(j?ruby[\d.]*|env|.*\.sh|.*entrypoint|.*init|tini)"
)
"""A word after which "sidekiq" is a program, and not a queue, a tag or an argument of rake's."""

_FLAGS = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
_FLAGS.add_argument("-q", "--queue", action="append", nargs="?")
_FLAGS.add_argument("-t", "--timeout", nargs="?")
_FLAGS.add_argument("-C", "--config", nargs="?")
_FLAGS.add_argument("-r", "--require", nargs="?")
_FLAGS.add_argument("-v", action="store_true")  # So that -vq is read too.


class Title(NamedTuple):
    """What Sidekiq writes over its command line at each heartbeat, from when it begins to fetch."""

    busy: int
    threads: int
    is_quiet: bool


class Flags(NamedTuple):
    """The flags that Headroom has a use for."""

    queues: tuple[str, ...] = ()
    timeout: int | None = None
    config: str | None = None
    require: str | None = None
    weights: tuple[int, ...] = ()
    """Those of its queues: all 0 for strict priority."""
    hides_timeout: bool = False
    """It has a -t that is no number, such as a shell's variable."""


def title_of(command: Sequence[str]) -> Title | None:
    """Sidekiq's title, if that is what this command line is."""
    found = _TITLE.match(" ".join(command))
    return found and Title(int(found[1]), int(found[2]), bool(found[3]))


def is_sidekiq(command: Sequence[str]) -> bool:
    """Whether a process is Sidekiq itself, booting or booted, and not a shell in front of it."""
    words = " ".join(command).split()  # Bundler makes one word of them.
    return bool(words and _LAUNCHER.fullmatch(PurePath(words[0]).name) and launches(words))


def launches(words: Sequence[str], *, is_certain: bool = False) -> list[Flags]:
    """The flags of each `sidekiq` that these words run. With `is_certain`, any such word counts as one."""
    found = []
    for position, word in enumerate(words):
        if PurePath(word).name == "sidekiq" and (
            is_certain or position == 0 or _BEFORE_A_COMMAND.fullmatch(words[position - 1])
        ):
            found.append(_flags(list(takewhile(lambda each: each.strip(";&|()\n"), words[position + 1 :]))))
    return found


def _flags(words: Sequence[str]) -> Flags:
    with suppress(argparse.ArgumentError):
        given = _FLAGS.parse_known_args([each.rstrip(";") for each in words])[0]
        pairs = (each.partition(",") for each in given.queue or () if each)
        queues = {
            name: int(weight) if re.fullmatch(r"\d{1,6}", weight, re.ASCII) else 0
            for name, _, weight in pairs
        }
        is_number = re.fullmatch(r"\d{1,9}", given.timeout or "", re.ASCII)
        timeout = int(given.timeout) if is_number else None
        weights, is_hidden = tuple(queues.values()), bool(given.timeout and not is_number)
        return Flags(tuple(queues), timeout, given.config, given.require, weights, is_hidden)
    return Flags()

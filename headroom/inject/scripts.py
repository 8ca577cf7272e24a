"""Finds a program in a container's command line, any word of which may be a shell script."""

import re
import shlex
from collections.abc import Iterator
from itertools import takewhile
from pathlib import PurePath

_LONGEST_SCRIPT = 20_000
"""Characters of a command line in which to look for a worker, which takes about a microsecond for each."""
_OPERATORS = ";&|()\n"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\[^\n]"""
_COMMENTS = re.compile(rf"({_QUOTED})|\\\n|(?<![^\s;&|(])#[^\n]*", re.DOTALL)
"""Matches a script's comments and line continuations. Group 1 is quoted or escaped text, which is to stay.

shlex's own handling would drop a comment's newline too, and take the # of $# or of a URL for a comment.
"""
_SUBSTITUTION = re.compile(rf"({_QUOTED})|\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`[^`]*`")
"""A command's output, or one of Kubernetes' $(VARIABLES). Its brackets do not end the command around it."""
_REDIRECTION = re.compile(rf"""({_QUOTED})|(?:(?<!\S)\d|&)?>>?&?[ \t]*(?:{_QUOTED}|[^\s;&|()'"])*""")
"""Matches `>log` and `2>&1`, which are no part of a command. Group 1 is to stay."""
_TESTS = frozenset({"if", "case", "[", "[[", "test"})
_MOST_WORDS = 100
"""The most words of one command that are read."""


def word_lists(line: list[str], program: str) -> list[list[str]]:
    """A command line, and each of its words split as by a shell. Empty unless it names the program."""
    is_read = sum(map(len, line)) + len(line) <= _LONGEST_SCRIPT and program in "".join(line)
    return [line, *(words for words in map(_shell_words, line) if len(words) > 1)] if is_read else []


def arguments_of(line: list[str], program: str) -> Iterator[list[str]]:
    """The words after each mention of a program, up to the end of that command."""
    for words in word_lists(line, program):
        for position, word in enumerate(words):
            if PurePath(word).name == program:
                rest = words[position + 1 : position + _MOST_WORDS]
                yield list(takewhile(lambda each: each.strip(_OPERATORS), rest))


def is_conditional(line: list[str], program: str) -> bool:
    """Whether a command line names a program only inside an `if` or a `case`."""
    depths = []
    for words in word_lists(line, program):
        depth = 0
        for word in words:
            depth += (word in ("if", "case")) - (word in ("fi", "esac"))
            depths += [depth] * (PurePath(word).name == program)
    return bool(depths) and all(depths)


def has_a_test(line: list[str], program: str) -> bool:
    """Whether a script that names a program tests for anything, and so may choose what to run."""
    return any(not _TESTS.isdisjoint(words) for words in word_lists(line, program))


def _shell_words(script: str) -> list[str]:
    """A script's words, without those that it only prints."""
    script = _COMMENTS.sub(r"\1", script)
    script = _SUBSTITUTION.sub(lambda found: found[1] or "$VALUE", script)
    script = _REDIRECTION.sub(r"\1", script)
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words, is_printed = [], False
    try:
        for word in lexer:
            is_printed = word in ("echo", "printf") or (is_printed and bool(word.strip(_OPERATORS)))
            words += [word] * (not is_printed)
    except ValueError:
        return []
    return words

"""Reads users' YAML, and says what is wrong with it. The sidecar never imports this."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scanner import Scanner


def yaml_reader() -> YAML:
    """A safe parser that, like kubectl's, takes a tab for a space after a key or a value."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _WithTabs
    return yaml


def yaml_problem(error: Exception) -> str:
    """A YAML parser's complaint without the value that it quotes, which may be a password."""
    problem = str(getattr(error, "problem", None) or "a value cannot be read")
    if re.search(r"\b(alias|tag|tag handle) ['\"]", problem):
        return "a value that begins with * or ! needs quotes"
    return problem.partition(" with value")[0]


class _WithTabs(Scanner):
    """Allows tabs between the words of a line, which YAML does and ruamel.yaml does not."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        # Where a key could begin, a tab would be indentation.
        while self.reader.peek() == "\t" and not self.allow_simple_key:
            self.reader.forward()
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        length = 0
        while self.reader.peek(length) in " \t":
            length += 1
        gap = self.reader.prefix(length)
        self.reader.forward(length)
        breaks = super().scan_plain_spaces(indent, start_mark)
        return [gap] if gap and breaks == [] else breaks

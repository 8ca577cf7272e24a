"""New YAML, quoted so that Kubernetes reads each string as one."""

import io
import re
import sys
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

_NO_STRING = re.compile(
    r"y|n|yes|no|on|off|true|false|null|=|<<|[-+]?(?!\d+mi?$)[\d.].*|.*\?.*", re.IGNORECASE
)
"""Strings that need quotes, since YAML 1.1, which Kubernetes reads, may take them for something else.

Between brackets, its parser also ends a string at a question mark.
"""


def block(value: Any) -> str:
    """A value as block YAML."""
    return textwrap.dedent(_dump(value, flow=False)).rstrip("\n")


def inline(value: Any) -> str:
    """A value as YAML on one line, fit to stand inside brackets."""
    return _dump(value, flow=True).strip() if isinstance(value, dict | list) else inline([value])[1:-1]


def _dump(value: Any, *, flow: bool) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width, yaml.default_flow_style = sys.maxsize, flow
    yaml.dump(_quoted(value), text)
    return text.getvalue()


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_quoted(key): _quoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    if type(value) is str and (_NO_STRING.fullmatch(value) or not value.isprintable()):
        return DoubleQuotedScalarString(value)
    return value

"""A stream of manifests, as documents that each keep their own text."""

import io
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from headroom.inject.rendering import block
from heartbeat.errors import UsageError
from heartbeat.yaml_reading import yaml_problem, yaml_reader

MAX_BYTES = 16 * 2**20
"""The largest input: several times what the largest charts render."""
MAX_DEPTH = 100
"""The deepest nesting: several times that of any manifest, and well within Python's limit on recursion."""
MAX_VALUES_BY_ALIAS = 100_000
"""The most values that YAML aliases may stand for. A few nested ones could otherwise make gigabytes."""

Manifest = dict[str, Any]

_DOCUMENT_START = re.compile(r"(?<!^%YAML 1\.[12]\n)^(?=---(?:\s|$))", re.MULTILINE)
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep, which no manifest is"


@dataclass(frozen=True, slots=True)
class Document:
    """One YAML document's text and content."""

    text: str
    """Its text, with the --- before it if it has one."""
    content: Any


def read_input(name: str) -> bytes:
    """A file, or for - standard input, up to just past the limit."""
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read {name} ({error.strerror}): name a file, or pipe manifests to -"
        ) from None


def read_documents(data: bytes) -> list[Document]:
    """Split YAML or JSON into documents. Raises UsageError for input that is broken or past a limit."""
    if len(data) > MAX_BYTES:
        raise UsageError(f"the input is over {MAX_BYTES // 2**20} MiB: give only the workers' manifests")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError:
        raise UsageError("the input is not UTF-8 text: save it as that") from None
    documents, line, spare = [], 1, float(MAX_VALUES_BY_ALIAS)
    for piece in _DOCUMENT_START.split(text):
        for each in _json_as_yaml(piece.removeprefix("---")) or [piece]:
            content, size = parse(each, first_line=line, most_values=len(each) + spare)
            documents.append(Document(each, content))
            spare -= max(0, size - len(each))
        line += piece.count("\n")
    return documents


def parse(text: str, *, first_line: int = 1, most_values: float = math.inf) -> tuple[Any, float]:
    """A document's content, with every alias copied out, and the number of values in that."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yaml = reader()
            if (root := yaml.compose(text)) is None:
                return None, 0
            if (size := _size(root, {})) > most_values:
                raise _LimitError(
                    f"has aliases that stand for over {MAX_VALUES_BY_ALIAS:,} values: use fewer"
                )
            return _copy(yaml.constructor.construct_document(root)), size
    except (MaxDepthExceededError, RecursionError):
        problem = _TOO_DEEP
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        if isinstance(error, MarkedYAMLError) and error.problem_mark:
            first_line += error.problem_mark.line
        # Never the line itself, which may be a Secret's.
        cause = yaml_problem(error)
        fix = "if it is a template, render it first" if "{{" in text else "correct it"
        problem = f"is not YAML ({cause}): {fix}"
    except _LimitError as error:
        problem = str(error)
    raise UsageError(f"the input at line {first_line} {problem}")


def reader() -> YAML:
    """A YAML parser that reads values as Kubernetes does."""
    yaml = yaml_reader()
    yaml.version, yaml.max_depth = (1, 1), MAX_DEPTH + 1
    yaml.Constructor = _AsKubernetes
    return yaml


class _AsKubernetes(SafeConstructor):
    """Reads a date, a time of day and = as strings, and lets the last of a repeated key count."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        kind = str(node.tag).rpartition(":")[2]
        is_text = kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in node.value)
        return node.value if is_text else super().construct_object(node, deep)

    def check_mapping_key(self, *_: Any) -> bool:
        return True


class _LimitError(Exception):
    pass


def _size(node: Node, known: dict[int, float]) -> float:
    """The values under a node, counted as if its aliases were written out."""
    if id(node) not in known:
        known[id(node)] = math.inf  # For one that contains itself.
        pairs = node.value if isinstance(node, MappingNode) else ()
        children = node.value if isinstance(node, SequenceNode) else [each for pair in pairs for each in pair]
        known[id(node)] = 1 + sum(_size(each, known) for each in children)
    return known[id(node)]


def _copy(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise _LimitError(_TOO_DEEP)
    if isinstance(value, dict):
        return {key: _copy(each, depth + 1) for key, each in value.items()}
    return [_copy(each, depth + 1) for each in value] if isinstance(value, list) else value


def _json_as_yaml(text: str) -> list[str] | None:
    """JSON as YAML documents, or None if it is not JSON. It may be several objects, or an array."""
    try:
        with suppress(ValueError):
            return [f"---\n{block(_copy(each))}\n" for each in _json_values(text)]
    except (_LimitError, RecursionError):
        raise UsageError(f"the input {_TOO_DEEP}") from None
    return None


def _json_values(text: str) -> Iterator[Any]:
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = json.JSONDecoder().raw_decode(text, space.end())
        yield from value if isinstance(value, list) else [value]

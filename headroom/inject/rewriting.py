"""Makes a document's text say something else, and leaves every other byte as it was.

Loading and dumping would indent it afresh, and drop the comments around whatever is removed.
"""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ruamel.yaml import events

from headroom.inject.documents import Document, parse, reader
from headroom.inject.rendering import block, inline
from heartbeat.errors import UsageError

_AS_IT_IS = None, None, None
_PASSES = 4
"""The most passes over a document.

An edit under an anchor shows through its aliases, so a further pass writes those out as they were.
"""


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class _Node:
    start: int
    end: int
    event: Any
    children: Sequence["_Node"] = ()


class _Entry(NamedTuple):
    """A key with its value, or a dash with its item."""

    start: int
    end: int
    value: _Node


def rewrite(document: Document, wanted: Any, *, name: str) -> str:
    """A document's text, edited to have the wanted content.

    Raises UsageError if that cannot be done in place.
    """
    text, content = document.text, document.content
    with suppress(UsageError), warnings.catch_warnings(action="ignore"):
        for _ in range(_PASSES):
            if content == wanted:
                return text
            stream = reader().parse(text)
            root = _node(next(each for each in stream if isinstance(each, events.NodeEvent)), stream, text)
            splices = _Rewriter(text).change(root, content, wanted) or []
            for start, end, new in sorted(splices, key=lambda each: each[:2])[::-1]:
                text = text[:start] + new + text[end:]
            content, _ = parse(text)
    raise UsageError(f"{name} has an anchor, or a layout, that cannot be edited in place: use --patch")


def _node(event: Any, stream: Iterator[Any], text: str) -> _Node:
    start = event.start_mark.index
    if not isinstance(event, events.CollectionStartEvent):
        return _Node(start, start + len(text[start : event.end_mark.index].rstrip()), event)
    children: list[_Node] = []
    while not isinstance(inner := next(stream), events.CollectionEndEvent):
        child = _node(inner, stream, text)
        if isinstance(event, events.MappingStartEvent) and len(children) % 2 and child.start == child.end:
            # An empty value is marked where the next key is.
            after_colon = children[-1].end + text.startswith(":", children[-1].end)
            child = _Node(after_colon, after_colon, inner)
        children.append(child)
    return _Node(start, inner.end_mark.index if event.flow_style else children[-1].end, event, children)


class _Rewriter:
    def __init__(self, text: str) -> None:
        self._text = text + "\n"

    def change(self, node: _Node, old: Any, new: Any) -> list[_Splice] | None:
        """The splices that turn a node's old value into the new.

        None if it cannot be changed from within, and so its whole entry must be written again.
        """
        if old == new:
            return []
        if isinstance(node.event, events.MappingStartEvent) and isinstance(new, dict):
            return self._mapping(node, old, new)
        if isinstance(node.event, events.SequenceStartEvent) and isinstance(new, list):
            return self._sequence(node, old, new)
        if isinstance(node.event, events.ScalarEvent) and old is not None and isinstance(new, str | int):
            text = json.dumps(new, ensure_ascii=False) if node.event.style == '"' else inline(new)
            return [_Splice(node.start, node.end, text)]
        return None

    def _mapping(self, node: _Node, old: dict[Any, Any], new: dict[Any, Any]) -> list[_Splice] | None:
        keys = [getattr(each.event, "value", None) for each in node.children[::2]]
        changed = [key for key in old if key not in new or old[key] != new[key]]
        if any(key not in keys and key not in new for key in changed):
            return None  # It comes from a merge.
        pairs = zip(node.children[::2], node.children[1::2], strict=True)
        entries = [self._entry(node, key.start, value) for key, value in pairs]
        last = {key: index for index, key in enumerate(keys)}
        kept: dict[int, Any] = {
            index: _AS_IT_IS for index, key in enumerate(keys) if key in new or key not in old
        }
        added: dict[int, list[Any]] = {}
        previous = last.get("<<", -1)
        for key, value in new.items():
            if key in last:
                previous = last[key]
                kept[previous] = old[key], value, {key: value}
            elif key not in old or key in changed:
                added.setdefault(previous, []).append({key: value})
        return self._edit(node, entries, kept, added)

    def _sequence(self, node: _Node, old: list[Any], new: list[Any]) -> list[_Splice] | None:
        entries = [
            self._entry(node, each.start if node.event.flow_style else self._dash_of(each), each)
            for each in node.children
        ]
        kept, added = {}, {}
        matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), autojunk=False)
        for verb, begin, end, new_begin, new_end in matcher.get_opcodes():
            if verb == "equal":
                for index, item in zip(range(begin, end), new[new_begin:new_end], strict=True):
                    kept[index] = old[index], item, [item]
            else:
                added[begin - 1] = [[item] for item in new[new_begin:new_end]]
        return self._edit(node, entries, kept, added)

    def _edit(
        self,
        node: _Node,
        entries: Sequence[_Entry],
        kept: dict[int, Any],
        added: dict[int, list[Any]],
    ) -> list[_Splice] | None:
        """The splices that keep, change, add and remove the entries of one mapping or list.

        `kept` has the old value, the new and the whole entry, by index. `added` has the entries to follow an
        index.
        """
        if not kept:
            return None
        is_flow, first = node.event.flow_style, entries[min(kept)]
        gap = ", " if is_flow else "\n" + " " * (first.start - self._line_start(first.start))

        def written(entry: Any) -> str:
            return inline(entry)[1:-1] if is_flow else block(entry).replace("\n", gap)

        splices = []
        for index, news in added.items():
            if index < 0:
                front = first.start if is_flow else self._with_comments(first.start)
                splices += [_Splice(front, front, written(each) + gap) for each in news]
            else:
                splices += [
                    _Splice(entries[index].end, entries[index].end, gap + written(each)) for each in news
                ]
        for index, entry in enumerate(entries):
            if index in kept:
                old, new, whole = kept[index]
                inner = self.change(entry.value, old, new)
                # Ahead of what is added at the same place, since these belong to the inner collection.
                splices[:0] = [self._anew(entry, written(whole))] if inner is None else inner
            elif self._begins_line(entry.start) and (comment := self._comment_after(entry)):
                splices.append(_Splice(entry.start, entry.end, comment.lstrip()))
            elif index < min(kept) and (is_flow or not self._begins_line(entry.start)):
                splices.append(_Splice(entry.start, entries[index + 1].start, ""))
            else:
                start = entries[index - 1].end if is_flow else self._line_start(entry.start) - 1
                splices.append(_Splice(start, entry.end, ""))
        return splices

    def _entry(self, parent: _Node, start: int, value: _Node) -> _Entry:
        """The span of a key or dash with its value. In a block it runs to the line's end, comment and all."""
        end = value.end if parent.event.flow_style else self._text.index("\n", value.end)
        return _Entry(start, end, value)

    def _comment_after(self, entry: _Entry) -> str:
        tail = self._text[entry.value.end : entry.end]
        return tail if "#" in tail else ""

    def _anew(self, entry: _Entry, text: str) -> _Splice:
        first, newline, rest = text.partition("\n")
        beside_key = re.match(r"[^#\n]*?([ \t]+#.*)", self._text[entry.start : entry.value.start])
        comment = beside_key[1] if beside_key else self._comment_after(entry)
        return _Splice(entry.start, entry.end, first + comment + newline + rest)

    def _dash_of(self, item: _Node) -> int:
        end = item.start
        while not (line := self._text[(start := self._line_start(end)) : end].partition("#")[0].rstrip()):
            end = start - 1
        return start + len(line) - 1

    def _begins_line(self, position: int) -> bool:
        start = self._line_start(position)
        return start > 0 and not self._text[start:position].strip()

    def _with_comments(self, position: int) -> int:
        """Where an entry begins, counting the comments that stand directly above it at the same depth."""
        column = position - (start := self._line_start(position))
        above = self._line_start(start - 1) if self._begins_line(position) else None
        is_comment = above is not None and self._text.startswith(" " * column + "#", above)
        return self._with_comments((above or 0) + column) if is_comment else position

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1


def _identity(item: Any) -> str:
    """What matches an old list item with a new one: its kind and name, so that it keeps its comments."""
    if not isinstance(item, dict):
        return repr(item)
    metadata = item.get("metadata")
    return repr((item.get("kind"), (metadata if isinstance(metadata, dict) else item).get("name", item)))

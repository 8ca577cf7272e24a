"""One workload's settings: the command's flags, with its own annotations over them."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from headroom.inject.settings import InjectSettings
from heartbeat.errors import UsageError
from heartbeat.kinds import KINDS
from heartbeat.pod_metadata import NO, PREFIX, YES
from heartbeat.settings import describe, unquote

_FOR_ALL_WORKLOADS = {
    *(
        "image",
        "image_pull_secrets",
        "redis_url",
        "transport_options",
        "workload",
        "container",
        "scaled_object",
    ),
    *("transformer", "patch", "resources", "remove"),
}
_SETTINGS = {
    PREFIX + name.replace("_", "-"): name for name in InjectSettings.model_fields.keys() - _FOR_ALL_WORKLOADS
}
_KNOWN = [
    *_SETTINGS,
    *(
        PREFIX + name
        for name in ("inject", "containers", "injected", "status", "note", "left-out", "protected")
    ),
]
_CLOSE_PREFIX = 0.85
"""How like ours, by difflib's ratio, a prefix must be to pass for a slip."""
_MOST_NAMED = 10
"""The most misspelt annotations to warn of, for one workload."""


def settings_of(annotations: Mapping[str, Any], flags: InjectSettings) -> InjectSettings:
    """The flags, overridden by these annotations. Raises UsageError for a value that is wrong."""
    given = {name: _text(name, annotations[key]) for key, name in _SETTINGS.items() if key in annotations}
    if not (given := {name: text for name, text in given.items() if text}):
        return flags
    if (kind := KINDS.get(given.get("kind", "").lower())) and not kind.has_tap:
        given = {"tap": "false"} | given
    for_the_tap = {"prefetch": None} if given.get("tap") == "false" else {}
    try:
        return InjectSettings.model_validate(dict(flags) | for_the_tap | given)
    except ValidationError as error:
        raise UsageError(describe(error, lambda name: PREFIX + name.replace("_", "-"))) from None


def misspellings(annotations: Mapping[str, Any]) -> Iterator[str]:
    """A warning for each key that seems meant for Headroom, and is none of its own."""
    prefixes = {
        key: str(key)[:100].lower().rpartition("/")[0] + "/" for key in annotations if key not in _KNOWN
    }
    ours = {
        each for each in set(prefixes.values()) if get_close_matches(each, [PREFIX], cutoff=_CLOSE_PREFIX)
    }
    names = [each.removeprefix(PREFIX) for each in _KNOWN]
    for key in [key for key, prefix in prefixes.items() if prefix in ours][:_MOST_NAMED]:
        meant = get_close_matches(key[:100].lower().rpartition("/")[2], names, n=1, cutoff=0.5)
        yield f"{key[:100]} is not one of Headroom's annotations" + "".join(
            f": did you mean {PREFIX}{each}?" for each in meant
        )


def in_terms_of_annotations(message: str) -> str:
    """A message of `inject`'s, with each of its flags written as the annotation that does the same."""

    def annotation(flag: re.Match[str]) -> str:
        key = PREFIX + {"container": "containers"}.get(flag[1], flag[1])
        return key if key in _KNOWN else flag[0]

    return re.sub(r"(?<![\w-])--([a-z-]+)", annotation, message)


def _text(name: str, value: Any) -> str:
    """An annotation's value as text, since YAML reads an unquoted one as a number or a truth value."""
    text = "" if value is None else unquote(str(value))
    if InjectSettings.model_fields[name].annotation is bool and text.lower() in (*YES, *NO):
        return str(text.lower() in YES).lower()
    return text

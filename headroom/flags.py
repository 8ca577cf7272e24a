"""Turns a settings class into flags, and its validation errors into one line."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo

from heartbeat.errors import UsageError
from heartbeat.settings import ENV_PREFIX, CommandSettings, describe, unquote

S = TypeVar("S", bound=CommandSettings)

# For a field named json_, since pydantic keeps the plain name for itself.
JsonFlag = Annotated[bool, Field(validation_alias=f"{ENV_PREFIX}JSON", description="print JSON, not a table")]
JOINED = object()
"""Marks a string setting whose flag may be repeated. Its values are joined with commas."""


class _Join(argparse.Action):
    """Joins the values of a list's flag that is repeated."""

    def __call__(self, _: object, given: argparse.Namespace, value: object, __: object = None) -> None:
        earlier = getattr(given, self.dest, None)
        setattr(given, self.dest, f"{earlier},{value}" if earlier else value)


def _action(field: FieldInfo) -> str | type[argparse.Action]:
    if field.annotation is bool:
        return argparse.BooleanOptionalAction if field.default else "store_true"
    return _Join if field.default == () or JOINED in field.metadata else "store"


def read_settings(
    settings: type[S], parser: argparse.ArgumentParser, arguments: Sequence[str], **usual: Any
) -> S:
    """Read a command's settings: from its flags, then `usual`, then the environment. Raises UsageError."""
    parser.epilog = f"Every flag is also a variable: --some-flag is {ENV_PREFIX}SOME_FLAG."
    names = {str(field.validation_alias or name) for name, field in settings.model_fields.items()}
    for name, field in settings.model_fields.items():
        shown = isinstance(field.default, str | int | float) and field.default not in ("", False)
        note = " (required)" if field.is_required() else f" (default: {field.default})" if shown else ""
        parser.add_argument(
            _flag(name),
            dest=str(field.validation_alias or name),
            action=_action(field),
            default=argparse.SUPPRESS,
            help=f"{field.description}{note}".replace("%", "%%"),
        )
    given = {name: value for name, value in vars(parser.parse_args(arguments)).items() if name in names}
    try:
        return settings(**usual | given)
    except ValidationError as error:
        raise UsageError(
            describe(error, lambda name: f"{_flag(name)} ({ENV_PREFIX}{name.upper()})")
        ) from None


def value_of(flag: str, arguments: Sequence[str], *, or_variable: bool = True) -> str | None:
    """One flag's value, before the others are read, since it decides which others there are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(_flag(flag), nargs="?")
    variable = os.environ.get(f"{ENV_PREFIX}{flag.upper()}", "") if or_variable else ""
    return unquote(getattr(parser.parse_known_args(arguments)[0], flag) or variable) or None


def write_output(path: Path, text: str, *, flag: str) -> None:
    """Write the file that a flag names. Raises UsageError."""
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path} ({error.strerror}): change {flag}") from None


def _flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")

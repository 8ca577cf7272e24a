"""Turns a settings class into flags, and its validation errors into one line."""

import argparse
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo

from heartbeat.errors import UsageError
from heartbeat.settings import ENV_PREFIX, CommandSettings

S = TypeVar("S", bound=CommandSettings)

# For a field named json_, since pydantic keeps the plain name for itself.
JsonFlag = Annotated[bool, Field(validation_alias=f"{ENV_PREFIX}JSON", description="print JSON, not a table")]


class _Join(argparse.Action):
    """Joins the values of a list's flag that is repeated."""

    def __call__(self, _: object, given: argparse.Namespace, value: object, __: object = None) -> None:
        earlier = getattr(given, self.dest, None)
        setattr(given, self.dest, f"{earlier},{value}" if earlier else value)


def _action(field: FieldInfo) -> str | type[argparse.Action]:
    if field.annotation is bool:
        return argparse.BooleanOptionalAction if field.default else "store_true"
    return _Join if field.default == () else "store"


def read_settings(settings: type[S], parser: argparse.ArgumentParser, arguments: Sequence[str]) -> S:
    """Read a command's settings from its flags, and then from the environment. Raises UsageError."""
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
        return settings(**given)
    except ValidationError as error:
        raise UsageError(
            describe(error, lambda name: f"{_flag(name)} ({ENV_PREFIX}{name.upper()})")
        ) from None


def _flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def describe(error: ValidationError, spelt: Callable[[str], str]) -> str:
    """The errors in one line, with each setting as `spelt`. No value is in it, as one may hold a password."""
    lines = []
    for each in error.errors():
        problem = each["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not each["loc"]:
            lines.append(problem)
            continue
        name, *inner = map(str, each["loc"])
        name = name.removeprefix(ENV_PREFIX).lower()
        problem = "is required" if each["type"] == "missing" else problem[0].lower() + problem[1:]
        lines.append(" ".join([spelt(name), *inner, problem]))
    return "; ".join(lines)

"""The root of every error that Headroom explains to its user."""

import re


class HeadroomError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class UsageError(HeadroomError):
    """A flag or a variable is wrong."""


def yaml_problem(error: Exception) -> str:
    """A YAML parser's complaint without the value that it quotes, which may be a password."""
    problem = str(getattr(error, "problem", None) or "a value cannot be read")
    if re.search(r"\b(alias|tag|tag handle) ['\"]", problem):
        return "a value that begins with * or ! needs quotes"
    return problem.partition(" with value")[0]

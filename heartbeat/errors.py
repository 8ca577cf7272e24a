"""The root of every error that Headroom explains to its user."""


class HeadroomError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class UsageError(HeadroomError):
    """A flag or a variable is wrong."""

"""The errors that a question about a queue can end in. Each becomes a gRPC status for KEDA."""

from heartbeat.errors import HeadroomError


class BadTriggerError(HeadroomError):
    """The trigger's metadata is wrong."""


class UnavailableError(HeadroomError):
    """The answer is not known at the moment."""


class NotReadError(UnavailableError):
    """The trigger is new, and the next snapshot will cover it."""


class UnknowableError(HeadroomError):
    """The answer cannot be known until somebody changes a setting."""


class LimitError(HeadroomError):
    """The request would pass a limit on what one aggregator keeps track of."""

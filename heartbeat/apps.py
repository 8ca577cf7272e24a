"""The app that the running code works for, in a process that serves several."""

from contextvars import ContextVar

CURRENT_APP = ContextVar("app", default="")
"""Its name, which the logs show. Empty for the process itself, and for an app that flags alone describe."""

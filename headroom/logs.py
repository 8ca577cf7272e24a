"""Logs on standard error, one line to a record, as text or JSON."""

import json
import logging
import math
from datetime import UTC, datetime

from heartbeat.apps import CURRENT_APP
from heartbeat.settings import ServerSettings

_REQUEST_ERRORS = ("HttpProcessingError", "RequestPayloadError", "DecodeError")
"""aiohttp's and protobuf's errors for a malformed request, by name: the sidecar must not import protobuf."""
_QUIET_SECONDS = 10.0
"""The least time between two log lines about malformed requests, so a port scan cannot flood the log."""


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        message = super().format(record)
        app = CURRENT_APP.get()
        if self._as_json:
            line = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(line | ({"app": app} if app else {}))
        message = f"{app}: {message}" if app else message
        return f"{time} {level:7} {message if record.exc_info else printable(message)}"


class _BadRequests(logging.Filter):
    """Cuts a library's traceback for a malformed request to one line, and lets few of those through."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at = -math.inf

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if not any(each.__name__ in _REQUEST_ERRORS for each in type(error).__mro__):
            return True
        # Its text may quote the request.
        record.msg = f"refused a malformed request ({type(error).__name__})"
        record.args = ()
        record.exc_info = record.exc_text = None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
        if is_due := record.created - self._logged_at >= _QUIET_SECONDS:
            self._logged_at = record.created
        return is_due


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot forge a line or steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def set_up_logging(settings: ServerSettings) -> None:
    """Send the logs to standard error, at the level and in the format that are set."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    handler.addFilter(_BadRequests())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("aggregator", "sidecar", "headroom"):
        logging.getLogger(package).setLevel(settings.log_level.upper())

"""Logs on standard error, one line to a record, as text or JSON."""

import json
import logging
from datetime import UTC, datetime

from heartbeat.settings import ServiceSettings


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), super().format(record)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "logger": record.name, "message": message})
        return f"{time} {level:7} {message if record.exc_info else printable(message)}"


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot forge a line or steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def set_up_logging(settings: ServiceSettings) -> None:
    """Send the logs to standard error, at the level and in the format that are set."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("aggregator", "sidecar"):
        logging.getLogger(package).setLevel(settings.log_level.upper())

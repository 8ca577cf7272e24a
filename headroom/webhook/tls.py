"""TLS for the webhook's port. The files are read for each new connection, so they may be rotated."""

import logging
import ssl
from pathlib import Path

from heartbeat.errors import UsageError
from heartbeat.outages import Outage

log = logging.getLogger(__name__)


def server_context(cert: Path, key: Path) -> ssl.SSLContext:
    """A context that serves whatever these PEM files last held that was whole."""
    try:
        context = latest = _load(cert, key)
    except OSError as error:
        raise UsageError(
            f"cannot use the files for TLS ({error.strerror}): "
            "--cert-file and --key-file take PEM, with a key that matches and has no password"
        ) from None
    outage = Outage(log, "read the new certificate")

    def use_latest(connection: ssl.SSLSocket | ssl.SSLObject, _: str | None, __: object) -> None:
        nonlocal latest
        with outage.noting(OSError):
            latest = _load(cert, key)
        connection.context = latest

    context.sni_callback = use_latest
    return context


def _load(cert: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key, password="")
    return context

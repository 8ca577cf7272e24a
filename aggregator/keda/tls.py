"""TLS for KEDA's port. The files are read for each new connection, so they may be rotated."""

import logging
import ssl
from pathlib import Path
from typing import Any

import grpc

from heartbeat.errors import UsageError
from heartbeat.outages import Outage

log = logging.getLogger(__name__)


def server_credentials(cert: Path | None, key: Path | None, ca: Path | None) -> grpc.ServerCredentials | None:
    """gRPC's credentials from these PEM files, or None for no TLS. With a CA, clients need a certificate."""
    if not (cert and key):
        return None
    outage = Outage(log, "read the new certificate for KEDA")

    def latest() -> Any:
        with outage.noting(OSError):
            return _read(cert, key, ca)
        return None  # The last good one stays.

    try:
        return grpc.dynamic_ssl_server_credentials(_read(cert, key, ca), latest, ca is not None)
    except OSError as error:
        raise UsageError(
            f"cannot use the files for TLS ({error.strerror}): --grpc-cert-file, --grpc-key-file and "
            "--grpc-client-ca-file take PEM, with a key that matches and has no password"
        ) from None


def _read(cert: Path, key: Path, ca: Path | None) -> grpc.ServerCertificateConfiguration:
    # gRPC itself would only fail each handshake.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key, password="")
    if ca:
        context.load_verify_locations(ca)
    pair = key.read_bytes(), cert.read_bytes()
    return grpc.ssl_server_certificate_configuration([pair], ca.read_bytes() if ca else None)

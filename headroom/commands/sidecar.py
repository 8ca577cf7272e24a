"""`headroom sidecar`: the program beside each worker."""

import asyncio
import os
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

from headroom.flags import read_settings
from headroom.logs import set_up_logging
from sidecar.settings import SidecarSettings


@contextmanager
def _hiding_trusted_certificates() -> Iterator[None]:
    """Hide the system's certificate authorities from OpenSSL for a moment."""
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    yield
    if given is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = given


# Importing aiohttp loads them, at 1.4 MiB in every pod, for an HTTP client that the sidecar never uses.
with _hiding_trusted_certificates():
    from sidecar import service


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Run a sidecar until its pod has been drained."""
    settings = read_settings(SidecarSettings, parser, arguments)
    set_up_logging(settings)
    asyncio.run(service.run(settings))
    return 0

"""Passwords and certificates. Their files are read for each new connection, so they may be rotated."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from heartbeat.urls import boolean

MAX_PASSWORD_BYTES = 64 * 1024
"""Above the largest tokens that cloud providers use as passwords."""
TLS_OPTIONS = frozenset(
    f"ssl_{name}"
    for name in ("ca_certs", "certfile", "keyfile", "cert_reqs", "check_hostname", "server_hostname")
)
_VERIFIES = {"required": True, "2": True, "optional": True, "1": True, "none": False, "0": False}


@dataclass(frozen=True, slots=True)
class Login:
    """A user, and a password or the file that holds it."""

    username: str | None = None
    password: str | None = field(default=None, repr=False)
    password_file: Path | None = None

    def overridden(self, password: SecretStr | None, password_file: Path | None) -> "Login":
        """This login, with any password that is given apart from the URL."""
        text = password.get_secret_value() if password else self.password
        return replace(self, password=text, password_file=password_file or self.password_file)

    def current_password(self) -> str | None:
        """The password, read afresh if it is in a file."""
        return read_password(self.password_file) if self.password_file else self.password


def read_password(path: Path) -> str:
    """The password in a file. Raises OSError, without quoting the file."""
    with path.open("rb") as file:
        data = file.read(MAX_PASSWORD_BYTES + 1)
    try:
        password = data.decode("utf-8-sig").strip("\r\n")
    except UnicodeDecodeError:
        password = ""
    if not password or len(data) > MAX_PASSWORD_BYTES or not set(password).isdisjoint("\r\n\0"):
        raise OSError(f"{path} should hold just the password, on one line, in UTF-8")
    return password


def check_password_file(path: Path) -> Path:
    """Return a path if its password can be read, and otherwise raise ValueError."""
    try:
        read_password(path)
    except OSError as error:
        raise ValueError(f"cannot be read: {error}") from None
    return path


class _NamingContext(ssl.SSLContext):
    """An SSL context that can expect another name of the server than the host that is dialled."""

    server_name: str | None = None

    def wrap_bio(self, *buffers: Any, **options: Any) -> ssl.SSLObject:
        name: dict[str, Any] = {"server_hostname": self.server_name} if self.server_name else {}
        return super().wrap_bio(*buffers, **options | name)


@dataclass(frozen=True, slots=True)
class Tls:
    """The files and checks for a TLS connection."""

    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verifies: bool = True
    checks_name: bool = True
    server_name: str | None = None

    def context(self) -> ssl.SSLContext:
        """A client's SSL context, from the files as they are now."""
        context = _NamingContext(ssl.PROTOCOL_TLS_CLIENT)
        context.server_name = self.server_name
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The CA that is given may be an intermediate.
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
        else:
            context.load_default_certs()
        context.check_hostname = self.verifies and self.checks_name
        context.verify_mode = ssl.CERT_REQUIRED if self.verifies else ssl.CERT_NONE
        if self.cert_file:
            # An encrypted key would otherwise prompt on the terminal.
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        return context


def tls_from(options: Mapping[str, str], *, is_asked_for: bool) -> Tls | None:
    """The TLS that a URL's options ask for.

    Any ssl_ option turns it on, and servers are verified by default.
    """
    if not is_asked_for and TLS_OPTIONS.isdisjoint(options):
        return None
    requirement = options.get("ssl_cert_reqs", "required").lower().removeprefix("ssl.").removeprefix("cert_")
    if requirement not in _VERIFIES:
        raise ValueError("should have required or none for ssl_cert_reqs")
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not Path(options[name]).is_file():
            raise ValueError(f"has an {name} that is not a file: is its Secret mounted?")
    tls = Tls(
        ca_file=options.get("ssl_ca_certs"),
        cert_file=options.get("ssl_certfile"),
        key_file=options.get("ssl_keyfile"),
        verifies=_VERIFIES[requirement],
        checks_name=boolean(options.get("ssl_check_hostname", "true"), "ssl_check_hostname"),
        server_name=options.get("ssl_server_hostname"),
    )
    try:
        tls.context()
    except OSError as error:
        raise ValueError(f"has ssl_ files that should be PEM, with an unencrypted key ({error})") from None
    return tls

"""A URL as Celery spells it, for any broker. No error quotes any part that could be a password."""

from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

UNSUPPORTED_OPTIONS = {
    "ssl_password": "an encrypted key is not supported: mount the key unencrypted",
    "ssl_ca_path": "a folder of CAs is not supported: join them in one file, for ssl_ca_certs",
    "ssl_ca_data": "a CA in the URL is not supported: put it in a file, for ssl_ca_certs",
    **dict.fromkeys(
        ("ssl_ciphers", "ssl_min_version", "ssl_version", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled"),
        "Python's own TLS defaults are used: give Headroom the URL without it",
    ),
    **dict.fromkeys(
        ("hostname", "port", "userid", "transport"), "give that in its usual place in the URL, before the ?"
    ),
}
"""Options that kombu takes, each with why we cannot and what to do."""
MAX_SERVERS = 32
"""Far more than any list of sentinels or nodes, each of which may be tried in turn."""
ENCODING_ADVICE = "with any / ? # ; or & in the password percent-encoded"
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "off", "0"), False),
}


class Server(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Url:
    """A URL's parts. Of several joined by semicolons, the first gives everything but the further hosts."""

    scheme: str
    hosts: tuple[tuple[str, int | None], ...]
    username: str | None
    password: str | None = field(repr=False)
    path: str
    options: dict[str, str] = field(repr=False)

    def servers(self, *, default_port: int) -> tuple[Server, ...]:
        """Its servers, with this port for any that has none."""
        return tuple(Server(host, port or default_port) for host, port in self.hosts)

    def allow_options(self, known: Collection[str]) -> None:
        """Raise ValueError if it has an option that is not among these."""
        for name in self.options.keys() - known:
            if name in UNSUPPORTED_OPTIONS:
                raise ValueError(f"has the option {name}, but {UNSUPPORTED_OPTIONS[name]}")
            meant = get_close_matches(name[:100], known, n=1, cutoff=0.7)
            advice = f"did you mean {meant[0]}?" if meant else f"the options are {', '.join(sorted(known))}"
            raise ValueError(f"has an unknown option after its ?: {advice}")


def scheme_of(text: str) -> str:
    """A URL's scheme, in lower case."""
    return text.partition("://")[0].strip().lower()


def split_url(text: str, *, example: str) -> Url:
    """Split a URL into its parts. Raises ValueError, showing the example and never the URL."""
    pieces = [piece.strip() for piece in text.split(";") if piece.strip()]
    if len(pieces) > MAX_SERVERS:
        raise ValueError(f"should name at most {MAX_SERVERS} servers")
    try:
        urls = [urlsplit(piece) for piece in pieces]
        hosts = tuple((unquote(url.hostname or "localhost"), url.port) for url in urls)
        for host, _ in hosts:
            host.encode("idna")
        # Celery's examples often have the options on the last URL alone. A + may be part of a password.
        query = "&".join(filter(None, (url.query.strip("&") for url in reversed(urls))))
        pairs = parse_qsl(query.replace("+", "%2B"), strict_parsing=True)
        # An @ past the host is the end of a password that was cut short.
        is_whole = all(
            url.scheme == urls[0].scheme and not (url.fragment or (url.netloc and "@" in url.path))
            for url in urls
        )
    except ValueError:
        is_whole = False
    if not (is_whole and pieces and all("://" in piece for piece in pieces)):
        raise ValueError(f"should look like {example}, {ENCODING_ADVICE}")
    first = urls[0]
    for url in urls[1:]:
        later = (
            (url.username, first.username),
            (url.password, first.password),
            (url.path.strip("/"), first.path.strip("/")),
        )
        if any(own and own != firsts for own, firsts in later):
            raise ValueError("should have one user, password and database or vhost for all its servers")
    options = {name.lower(): value for name, value in pairs}
    username, password = (unquote(part or "") or None for part in (first.username, first.password))
    return Url(first.scheme, hosts, username, password, unquote(first.path), options)


def boolean(text: str, name: str) -> bool:
    """Read a word such as true, no or 1. Raises ValueError, naming the option."""
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"should have true or false for {name}")
    return _BOOLEANS[text.lower()]

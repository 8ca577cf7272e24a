"""The page's files. The one request that it repeats, /view, is its own, and may change."""

import re
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Page:
    """Serves the page."""

    def __init__(self) -> None:
        static = files(__package__).joinpath("static").iterdir()
        self._files = {
            each.name: each.read_bytes() for each in static if PurePath(each.name).suffix in _TYPES
        }
        self.headers = {
            "Content-Security-Policy": _policy(self._files["index.html"]),
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }

    async def file(self, request: web.Request) -> web.Response:
        """Answer with one of its files."""
        if (name := request.match_info.get("name", "index.html")) not in self._files:
            raise web.HTTPNotFound
        kind = _TYPES[PurePath(name).suffix]
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8", headers=self.headers)


def _policy(page: bytes) -> str:
    [script] = re.findall(rb"<script>(.*?)</script>", page)
    digest = b64encode(sha256(script).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )

"""`headroom inject`: wires the sidecar into manifests."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from headroom.flags import read_settings
from headroom.inject.documents import read_documents, read_input
from headroom.inject.settings import InjectSettings
from headroom.inject.stream import Stream, as_yaml
from headroom.logs import printable
from heartbeat.errors import UsageError


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the edited manifests, with notes on standard error."""
    parser.add_argument("file", metavar="FILE", help="manifests in YAML or JSON, or - for standard input")
    settings = read_settings(InjectSettings, parser, arguments)
    notes: list[str] = []
    if settings.has_plain_password and not settings.remove:
        notes.append("warning: the Redis password will be in the manifest: prefer --redis-url-secret")
    if (idle := settings.idle_scaling_flags) and not settings.remove:
        notes.append(f"warning: without --scaled-object, there is no use for {', '.join(idle)}")
    stream = Stream(read_documents(read_input(parser.parse_args(arguments).file)), settings, notes.append)
    if settings.remove:
        stream.remove()
    else:
        path = settings.resources
        stream.inject(read_documents(read_input(str(path))) if path and path.is_file() else ())
    text = stream.patches() if settings.prints_edits else stream.text()
    if settings.prints_edits and settings.resources:
        _write(settings.resources, as_yaml([one for each in stream.added for one in each.objects]))
    sys.stdout.buffer.write(text.encode())
    for note in notes:
        print(f"headroom: {printable(note)}", file=sys.stderr)
    return 0


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path} ({error.strerror}): change --resources") from None

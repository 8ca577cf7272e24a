"""`headroom inject`: wires the sidecar into manifests."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from headroom.flags import read_settings, write_output
from headroom.inject.changes import is_injected
from headroom.inject.documents import Manifest, read_documents, read_input
from headroom.inject.settings import InjectSettings
from headroom.inject.stream import Stream
from headroom.inject.workloads import is_workload, manifests_in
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
    earlier = [] if settings.remove else _written_earlier(settings.resources)
    if settings.remove:
        stream.remove()
    else:
        stream.inject(earlier)
    text = stream.patches() if settings.prints_edits else stream.text()
    if settings.prints_edits and settings.resources:
        write_output(settings.resources, stream.resources(earlier), flag="--resources")
    sys.stdout.buffer.write(text.encode())
    for note in notes:
        print(f"headroom: {printable(note)}", file=sys.stderr)
    return 0


def _written_earlier(path: Path | None) -> list[Manifest]:
    """The objects in the file of --resources. It is to be overwritten, so it may hold nothing else."""
    documents = read_documents(read_input(str(path))) if path and path.is_file() else ()
    found = [list(manifests_in(each.content)) for each in documents if each.content is not None]
    if not all(
        objects and all(is_injected(each) and not is_workload(each) for each in objects) for objects in found
    ):
        raise UsageError(f"{path} holds something that --resources did not write: name a file of its own")
    return [each for objects in found for each in objects]

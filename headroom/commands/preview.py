"""`headroom preview`: what the webhook would do with some workloads. It changes nothing."""

import json
import os
from argparse import ArgumentParser
from pathlib import Path

from pydantic import Field, SecretStr

from aggregator.model.apps import EVERYWHERE, is_listed
from headroom.flags import JsonFlag, read_settings
from headroom.inject.documents import read_documents, read_input
from headroom.inject.workloads import manifests_in
from headroom.logs import printable
from headroom.webhook.apps import WebhookApps
from headroom.webhook.preview import Preview, out_of_reach, previews, restart_commands
from headroom.webhook.settings import WebhookSettings
from heartbeat.errors import UsageError
from heartbeat.settings import Names

_IN_JSON = ("workload", "sidecar", "tap", "notes")
_WEBHOOKS_FLAGS = "HEADROOM_WEBHOOK_FLAGS"
"""The variable in which the chart repeats the webhook's flags, a line each, for a preview in its pod."""


class PreviewSettings(WebhookSettings):
    """The flags of `headroom preview`: the webhook's, with the chart's defaults, and none required."""

    image: str = Field("headroom", description="Headroom's image, for the sidecar")
    redis_url: SecretStr | None = Field(
        SecretStr("redis://redis"), description="URL of the state Redis; a preview never connects to it"
    )
    grace_seconds: int | None = Field(
        600,
        ge=1,
        le=30 * 86400,
        description="the terminationGracePeriodSeconds for pods that have Kubernetes' default",
    )
    cert_file: Path = Field(
        Path(), description="ignored, so that the webhook's flags can be given as they are"
    )
    key_file: Path = Field(
        Path(), description="ignored, so that the webhook's flags can be given as they are"
    )
    worker_namespaces: Names = Field((), description="the only namespaces whose pods reach the webhook")
    json_: JsonFlag = False

    def covers(self, namespace: str) -> bool:
        """Whether the webhook is asked about a namespace's pods. A manifest with no namespace may be."""
        is_spared = namespace in ("kube-system", self.pod_namespace)
        return not namespace or (
            is_listed(namespace, self.worker_namespaces or [EVERYWHERE]) and not is_spared
        )

    @property
    def has_plain_password(self) -> bool:
        """Never, since nothing is written. In the aggregator's pod, the URL may have one."""
        return False


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print each workload's preview, and the commands that restart only the workers."""
    parser.add_argument(
        "file", metavar="FILE", help="manifests or `kubectl get -o yaml`, or - for standard input"
    )
    arguments = [*os.environ.get(_WEBHOOKS_FLAGS, "").splitlines(), *arguments]
    settings = read_settings(PreviewSettings, parser, arguments)
    documents = read_documents(read_input(parser.parse_args(arguments).file))
    manifests = [one for each in documents for one in manifests_in(each.content)]
    found = [
        each if settings.covers(each.namespace) else out_of_reach(each)
        for each in previews(manifests, WebhookApps(settings))
    ]
    if not found:
        raise UsageError("the input has no workload: give manifests, or the output of kubectl get -o yaml")
    if settings.json_:
        print(json.dumps([{key: getattr(each, key) for key in _IN_JSON} for each in found], indent=2))
        return 0
    for each in found:
        print(printable(f"{each.workload}: {_verdict(each)}"))
        for note in each.notes:
            print(f"  {printable(note)}")
    if commands := list(restart_commands(found)):
        print(
            "\nOnce the namespace has its label, restart only the workers:",
            *map(printable, commands),
            sep="\n",
        )
    return 0


def _verdict(preview: Preview) -> str:
    return "the sidecar and the tap" if preview.tap else "the sidecar" if preview.sidecar else "left alone"

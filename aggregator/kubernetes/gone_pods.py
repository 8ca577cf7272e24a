"""Asks Kubernetes whether silent pods are gone, which is the proof that recovery waits for."""

import logging

from aggregator.kubernetes.api import ForbiddenError, connect_to_kubernetes, has_token
from aggregator.model.account import KUBERNETES
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.store import Records

log = logging.getLogger(__name__)

ASK_SECONDS = 5.0
"""The pause between questions about silent pods. Kubernetes takes a minute or more to give up on a node."""


class GonePods:
    """The lease holder's job of asking about each silent pod, where it may."""

    def __init__(self, gone: Records[str]) -> None:
        self._gone = gone
        self._refused: set[str] = set()
        """The namespaces that had no Role for us at the last pass."""

    async def work(self, snapshot: Snapshot) -> None:
        """Note each silent worker whose pod is gone."""
        if not (snapshot.account and snapshot.account.silences and has_token()):
            return
        known = await self._gone.read()
        async with connect_to_kubernetes() as api:
            refused = set[str]()
            for worker, silence in snapshot.account.silences.items():
                if worker in known or (pod := silence.header.pod).namespace in refused:
                    continue
                try:
                    if await api.is_gone(pod):
                        await self._gone.write({worker: KUBERNETES})
                except ForbiddenError:
                    refused.add(pod.namespace)
        for namespace in refused - self._refused:
            log.warning("may not get pods in %s, so only an operator can say that one is gone", namespace)
        self._refused = refused

"""Holds the ScaledObjects that were last listed, and lets a call about a new one wait for the next list."""

import asyncio
from collections.abc import Collection, Mapping

from aggregator.model.apps import is_listed
from aggregator.model.scaled_object import ScaledObject
from heartbeat.waiting import is_set_within

_PATIENCE_SECONDS = 1.5
"""How long a call waits for the next list."""
_MOST_SOUGHT = 1000
"""The most names to remember that no list had."""


class KnownScaledObjects:
    """One app's ScaledObjects, where it may read them."""

    def __init__(self) -> None:
        self.by_name: Mapping[str, ScaledObject] = {}
        self.readable: Collection[str] = ()
        """The namespaces that have been listed."""
        self.pending: Collection[str] = ()
        """The namespaces about which Kubernetes has yet to answer."""
        self.list_wanted = asyncio.Event()
        self._listed = asyncio.Event()
        self._sought: dict[tuple[str, str], bool] = {}
        """By namespace and name: each ScaledObject not found, and whether a list has succeeded since."""

    def post(
        self,
        by_name: Mapping[str, ScaledObject],
        readable: Collection[str],
        pending: Collection[str],
        failed: Collection[str] = (),
    ) -> None:
        """Take in a new list. For the namespaces that have `failed`, it has what the last one had."""
        self.by_name, self.readable, self.pending = by_name, readable, pending
        self._sought = {key: was or not is_listed(key[0], failed) for key, was in self._sought.items()}
        listed, self._listed = self._listed, asyncio.Event()
        listed.set()

    async def find(self, namespace: str, name: str) -> ScaledObject | None:
        """A ScaledObject. The first call about an unknown one brings the next list forward."""
        key = f"{namespace}/{name}"
        is_expected = is_listed(namespace, [*self.readable, *self.pending])
        if is_expected and key not in self.by_name and (namespace, name) not in self._sought:
            self._sought = self._sought if len(self._sought) < _MOST_SOUGHT else {}
            self._sought[namespace, name] = False
            self.list_wanted.set()
            await is_set_within(self._listed, _PATIENCE_SECONDS)
        return self.by_name.get(key)

    def may_be_unread(self, namespace: str, name: str) -> bool:
        """Whether a ScaledObject that was not found may yet exist, as no later list has succeeded."""
        return is_listed(namespace, self.pending) or not self._sought.get((namespace, name), True)

"""Lists the ScaledObjects in an app's namespaces."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from aggregator.kubernetes.api import ForbiddenError, KubernetesApi, connect_to_kubernetes, has_token
from aggregator.model.apps import EVERYWHERE
from aggregator.model.scaled_object import MALFORMED, ScaledObject, scaled_object_of
from aggregator.runtime.scaled_objects import KnownScaledObjects
from heartbeat.waiting import is_set_within

_LIST_SECONDS = 15.0
"""The longest between two lists: one sync of the HPA."""
LEAST_PAUSE_SECONDS = 1.0
"""The shortest, however many calls are about unknown ScaledObjects."""


class ScaledObjectLister:
    """The job that keeps an app's known ScaledObjects up to date, on every replica."""

    def __init__(self, known: KnownScaledObjects, namespaces: Sequence[str]) -> None:
        self._known, self._namespaces = known, namespaces
        self._found: dict[str, Sequence[ScaledObject] | None] = {}
        """By namespace. None where there is no Role for us, or no KEDA."""
        known.post({}, (), namespaces if has_token() else ())
        known.list_wanted.set()

    async def work(self) -> None:
        """Wait until a list is due, and make it. What a failed one had before is kept."""
        await is_set_within(self._known.list_wanted, _LIST_SECONDS)
        self._known.list_wanted.clear()
        async with connect_to_kubernetes() as api:
            lists = (self._list(api, each) for each in self._namespaces)
            errors = await asyncio.gather(*lists, return_exceptions=True)
        failures = {name: error for name, error in zip(self._namespaces, errors, strict=True) if error}
        self._known.post(
            {each.name: each for found in self._found.values() for each in found or ()},
            readable=[name for name, found in self._found.items() if found is not None],
            pending=[name for name in self._namespaces if name not in self._found],
            failed=failures,
        )
        if failures:
            raise next(iter(failures.values()))

    async def _list(self, api: KubernetesApi, namespace: str) -> None:
        scope, answer = f"namespaces/{namespace}/" * (namespace != EVERYWHERE), None
        with suppress(ForbiddenError):
            answer = await api.look(f"apis/keda.sh/v1alpha1/{scope}scaledobjects?resourceVersion=0")
        found = []
        for item in answer["items"] if answer else ():
            with suppress(*MALFORMED):
                found.append(scaled_object_of(item))
        self._found[namespace] = found if answer else None

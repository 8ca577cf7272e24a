"""The kinds of worker, and what each calls things."""

import json
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Annotated, Literal, NamedTuple

from heartbeat.readings import DEFAULT_QUEUE
from heartbeat.settings import Lowered

KindName = Annotated[Literal["celery", "sidekiq"], Lowered]

_NOUN = re.compile(r'"[^"]*"|\b(task|slot)(?=s?\b)')


class SlotTraits(NamedTuple):
    """What a worker's slots are made of, as far as that limits how many it should have."""

    are_processes: bool = False
    """Each has its own core and memory. Threads and greenlets share one interpreter lock, and so one core."""
    most: int = 32
    """More in one pod make each pod's loss, and each step in size, too large."""


SLOT_TRAITS: Mapping[str | None, SlotTraits] = {
    "prefork": SlotTraits(are_processes=True),
    "gevent": SlotTraits(most=256),
    "eventlet": SlotTraits(most=256),
    "solo": SlotTraits(most=1),
}
"""By Celery's --pool. Any other worker has threads."""


class Terms(NamedTuple):
    """One kind's own words and remedies, for the parts of Headroom that are the same for every kind."""

    name: str
    default_queue: str
    has_tap: bool
    to_be_heard: str
    """What to do about a worker whose own heartbeats do not come."""
    routing: Callable[[Mapping[str, str]], list[str]]
    """The lines of an app that send each of some task names to a queue."""
    queue_flags: Callable[[Mapping[str, int]], list[str]]
    """The flags with which a worker consumes some queues, each with its weight or 0."""
    task: str = "task"
    """Its word for a task."""
    slot: str = "slot"
    """Its word for a slot."""
    fixes: Mapping[str, str] = MappingProxyType({})
    """By the kind of diagnosis: its own fix, where ours does not apply."""

    @property
    def words(self) -> dict[str, str]:
        """Its word for each form of our two nouns that it has its own for."""
        nouns = ((ours, getattr(self, ours)) for ours in ("task", "slot") if getattr(self, ours) != ours)
        forms = ((ours + ending, own + ending) for ours, own in nouns for ending in ("", "s"))
        return {case(ours): case(own) for ours, own in forms for case in (str.lower, str.title)}

    def reworded(self, text: str) -> str:
        """A sentence such as a plan's reason, with this kind's two nouns. Names in double quotes stay."""
        return _NOUN.sub(lambda found: getattr(self, found[1]) if found[1] else found[0], text)


def _celery_routing(routes: Mapping[str, str]) -> list[str]:
    options = {name: {"queue": queue} for name, queue in routes.items()}
    return [f"task_routes = {json.dumps(options, ensure_ascii=False)}"]


def _sidekiq_routing(routes: Mapping[str, str]) -> list[str]:
    return [f'sidekiq_options queue: "{queue}"  # in {json.dumps(name)}' for name, queue in routes.items()]


def _sidekiq_queue_flags(weights: Mapping[str, int]) -> list[str]:
    queues = (f"{queue},{weight}" if weight else queue for queue, weight in weights.items())
    return [word for each in queues for word in ("-q", each)]


CELERY = Terms(
    "Celery",
    DEFAULT_QUEUE,
    has_tap=True,
    to_be_heard="add the tap, or start it without --without-heartbeat and with a node name of its own",
    routing=_celery_routing,
    queue_flags=lambda weights: ["-Q", ",".join(weights)],
)
_SIDEKIQS_REDIS = "give the aggregator Sidekiq's Redis and database, and any namespace as global_keyprefix"
_LONGER_GRACE = "give the pod a grace period that outlasts its longest job, and Sidekiq's -t"
SIDEKIQ = Terms(
    "Sidekiq",
    "default",
    has_tap=False,
    to_be_heard=_SIDEKIQS_REDIS,
    routing=_sidekiq_routing,
    queue_flags=_sidekiq_queue_flags,
    task="job",
    slot="thread",
    fixes=MappingProxyType(
        {
            "assumed": _SIDEKIQS_REDIS,
            "no-worker": "unless a pod is being scheduled just now, check the ScaledObject and Sidekiq's -q",
            "unaccounted": "check the app's own records: no job is listed until a heartbeat",
            "long-task": "if it hangs, send its process TTIN for a backtrace",
            "lost": f"`headroom status` lists them; {_LONGER_GRACE}",
            "rate-limit": "see if a gem such as sidekiq-limit_fetch has limited or paused the queue",
            "cut-off": _LONGER_GRACE,
            "unseen": "set celery-headroom/pids: shared, if nothing in the pod needs to be PID 1",
        }
    ),
)
KINDS = {"celery": CELERY, "sidekiq": SIDEKIQ}

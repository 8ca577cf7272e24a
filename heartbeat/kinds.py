"""The kinds of worker, and what each calls things."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Literal, NamedTuple

from heartbeat.readings import DEFAULT_QUEUE
from heartbeat.settings import Lowered

KindName = Annotated[Literal["celery", "sidekiq"], Lowered]

_WORD = re.compile(r"(?<![\w./'`-])[A-Za-z]+(?![\w/'`@-]|\.\w)")
"""A word that is no part of a name, a flag or a path."""


class Terms(NamedTuple):
    """One kind's own words and remedies, for the parts of Headroom that are the same for every kind."""

    name: str
    default_queue: str
    has_tap: bool
    to_be_heard: str
    """What to do about a worker whose own heartbeats do not come."""
    words: Mapping[str, str] = MappingProxyType({})
    """Its word for each of ours, where they differ."""
    fixes: Mapping[str, str] = MappingProxyType({})
    """By the kind of diagnosis: its own fix, where ours does not apply."""

    def translate(self, text: str) -> str:
        """A message in this kind's own words."""
        return _WORD.sub(lambda found: self.words.get(found[0], found[0]), text) if self.words else text


CELERY = Terms(
    "Celery",
    DEFAULT_QUEUE,
    has_tap=True,
    to_be_heard="add the tap, or start it without --without-heartbeat and with a node name of its own",
)
_SIDEKIQS_REDIS = "give the aggregator Sidekiq's Redis and database, and any namespace as global_keyprefix"
_LONGER_GRACE = "give the pod a grace period that outlasts its longest job, and Sidekiq's -t"
SIDEKIQ = Terms(
    "Sidekiq",
    "default",
    has_tap=False,
    to_be_heard=_SIDEKIQS_REDIS,
    words=MappingProxyType(
        {"task": "job", "tasks": "jobs", "Task": "Job", "Tasks": "Jobs"}
        | {"slot": "thread", "slots": "threads", "Slots": "Threads"}
    ),
    fixes=MappingProxyType(
        {
            "assumed": _SIDEKIQS_REDIS,
            "no-worker": "unless a pod is being scheduled just now, check the ScaledObject and Sidekiq's -q",
            "unaccounted": "check the app's own records: no job is listed until a heartbeat",
            "long-task": "if it hangs, send its process TTIN for a backtrace",
            "lost": f"`headroom status` lists them; {_LONGER_GRACE}",
            "cut-off": _LONGER_GRACE,
            "unseen": "set celery-headroom/pids: shared, if nothing in the pod needs to be PID 1",
        }
    ),
)
KINDS = {"celery": CELERY, "sidekiq": SIDEKIQ}

"""Diagnoses of what SQS does to Celery: its visibility timeout, its dead-letter queues, and IAM."""

from collections.abc import Collection, Iterator, Mapping

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, warning
from aggregator.model.grouping import grouped
from aggregator.model.pod import GRACE_MARGIN
from aggregator.model.queue import QueuePolicy
from aggregator.model.snapshot import Snapshot
from aggregator.planner.inputs import counted
from heartbeat.readings import Ack

_MOST_SECONDS = 12 * 3600
"""The longest visibility timeout that SQS allows."""


def of_sqs(
    snapshot: Snapshot, policies: Mapping[str, QueuePolicy], denied: Collection[tuple[str, str]]
) -> Iterator[Diagnosis]:
    """Every diagnosis that applies only to SQS. `denied` has each refused action, with its queue."""
    for action, queues in grouped(denied).items():
        yield fault(
            "permission",
            some("queue", queues),
            f"AWS refuses the aggregator {action}",
            "allow it in its IAM policy",
        )
    for name in snapshot.queues.keys() & policies.keys():
        policy, subject = policies[name], f"queue {name}"
        if policy.dead_letters:
            growth = counted(policy.dead_letters, "task")
            problem = (
                f"its dead-letter queue {policy.dead_letter_queue} has grown by {growth} in the last hour"
            )
            yield warning(
                "dead-letters",
                subject,
                problem,
                "see why they came back maxReceiveCount times, and then redrive them",
            )
        yield from _of_long_tasks(name, policy, snapshot)


def _of_long_tasks(queue: str, policy: QueuePolicy, snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A fault if a late-ack task has outlasted the timeout. The queue's `at_risk` tells of one held now."""
    is_late = any(each.setup.reading.ack.value is Ack.LATE for each in snapshot.fleet.groups_of([queue]))
    if is_late and policy.visibility_timeout and not snapshot.queues[queue].at_risk:
        longest = max(
            (each.longest_seconds for (its, _), each in snapshot.durations.items() if its == queue), default=0
        )
        if longest > policy.visibility_timeout:
            problem = (
                f"a task has taken {longest:.0f} s, "
                f"and SQS delivers a late-ack one again after {policy.visibility_timeout:g} s"
            )
            advised = min(_MOST_SECONDS, round(GRACE_MARGIN * longest))
            yield fault(
                "visibility-timeout",
                f"queue {queue}",
                problem,
                f"raise the queue's own VisibilityTimeout to {advised}",
            )

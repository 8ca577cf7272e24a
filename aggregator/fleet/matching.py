"""Matches the workers that sidecars report with the heartbeats that workers send by themselves."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from aggregator.model.grouping import grouped
from aggregator.model.pod import SeenPod
from aggregator.model.worker import OwnHeartbeat
from heartbeat.models import WorkerReport

CLOCK_SLACK_SECONDS = 1.0
"""A worker's start time comes from its age in a heartbeat, which is up to this much off."""


@dataclass(slots=True)
class Match:
    """One worker, known from its sidecar's report, its own heartbeat, or both."""

    key: str
    node: str
    pid: int
    started_at: float | None
    pod: SeenPod | None
    report: WorkerReport | None
    own_heartbeat: OwnHeartbeat | None
    ambiguous: bool = False
    """What it says by itself cannot be told from another worker's, since they share a name or a pid."""

    @classmethod
    def reported(cls, pod: SeenPod, report: WorkerReport, heard: OwnHeartbeat | None = None) -> Self:
        """A worker that a sidecar reports."""
        node, started_at = report.reading.node.value or "", pod.at - report.age_seconds
        return cls(f"{pod.id}/{report.id}", node, report.pid, started_at, pod, report, heard)

    def ran_at(self, when: float) -> bool:
        """Whether this run of the worker had begun by then. A successor may have its name and pid."""
        return when >= (self.started_at or 0) - CLOCK_SLACK_SECONDS


def match_workers(pods: Sequence[SeenPod], heartbeats: Iterable[OwnHeartbeat], now: float) -> list[Match]:
    """Every worker that is still there, once. Each matched heartbeat is marked with its pod and pool."""
    fresh = [pod for pod in pods if not pod.is_stale(now)]
    matches = [Match.reported(pod, report) for pod in fresh for report in pod.heartbeat.workers]
    unclaimed = {(each.node, each.pid): each for each in heartbeats}
    unheard = []
    for match in matches:
        if (heard := unclaimed.get(key := (match.node, match.pid))) and match.ran_at(heard.heard_at):
            match.own_heartbeat = unclaimed.pop(key)
        else:
            unheard.append(match)
    contested = _match_by_pid(unheard, unclaimed) if unheard else ()
    for match in matches:
        heard, pod = match.own_heartbeat, match.pod
        if heard and pod and (heard.pod_id != pod.id or heard.pool != pod.heartbeat.pool):
            match.own_heartbeat = replace(heard, pod_id=pod.id, pool=pod.heartbeat.pool)
    watched = {pod.id for pod in fresh} if unclaimed else ()
    matches += [
        Match(f"{node}/{pid}", node, pid, heard.started_at, None, None, heard, ambiguous=pid in contested)
        for (node, pid), heard in unclaimed.items()
        if heard.pod_id not in watched and heard.is_fresh(now)
    ]
    names = Counter(
        [
            each.node
            for each in matches
            if each.report or not (each.own_heartbeat and each.own_heartbeat.has_left)
        ]
    )
    for match in matches if len(names) < names.total() else ():
        match.ambiguous |= names[match.node] > 1
    return matches


def _match_by_pid(unheard: Sequence[Match], unclaimed: dict[tuple[str, int], OwnHeartbeat]) -> set[int]:
    """Match workers whose names are set in code or by a variable. Returns the pids that stay in doubt."""
    by_pid = grouped((each.pid, each) for each in unclaimed.values())
    by_host = grouped(((each.pid, _short(each.node.rpartition("@")[2])), each) for each in unclaimed.values())
    seekers = Counter(match.pid for match in unheard if _has_assumed_name(match))
    for match in unheard:
        found = by_host.get((match.pid, _short(match.pod.heartbeat.pod.hostname) if match.pod else ""), ())
        if not found and _has_assumed_name(match) and seekers[match.pid] == 1:
            found = by_pid.get(match.pid, ())
        if len(found) == 1 and match.ran_at(found[0].heard_at):
            match.own_heartbeat = unclaimed.pop((found[0].node, match.pid), None)
            match.node = found[0].node if match.own_heartbeat else match.node
    return {match.pid for match in unheard if match.own_heartbeat is None and _has_assumed_name(match)}


def _has_assumed_name(match: Match) -> bool:
    return match.report is not None and not match.report.reading.node.observed


def _short(hostname: str) -> str:
    return hostname.partition(".")[0]

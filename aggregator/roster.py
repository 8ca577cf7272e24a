"""Joins the workers that sidecars report to the workers that Celery is heard from."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from aggregator.pods import SeenPod
from aggregator.voices import Voice, Voices
from heartbeat.models import State, WorkerReport
from heartbeat.readings import Source


@dataclass(slots=True)
class Member:
    """One worker, seen by its sidecar, by Celery's heartbeats, or both."""

    key: str
    node: str
    pid: int
    started_at: float | None
    pod: SeenPod | None
    report: WorkerReport | None
    voice: Voice | None
    ambiguous: bool = False
    """Celery's word cannot be told from another worker's."""

    @classmethod
    def reported(cls, pod: SeenPod, report: WorkerReport, voice: Voice | None = None) -> Self:
        node, started_at = report.reading.node.value or "", pod.at - report.age_seconds
        return cls(f"{pod.id}/{report.id}", node, report.pid, started_at, pod, report, voice)

    @classmethod
    def heard(cls, voice: Voice, *, ambiguous: bool) -> Self:
        key = f"{voice.node}/{voice.pid}"
        return cls(key, voice.node, voice.pid, voice.started_at, None, None, voice, ambiguous)

    @property
    def is_worth_asking(self) -> bool:
        """Whether it would hear a question, and its answer could be told apart and would be news."""
        is_known = self.report and self.report.reading.ack.source is Source.TAP
        if self.ambiguous or is_known or (self.voice and self.voice.left):
            return False
        return bool(self.voice and self.voice.beating) or bool(
            self.report and self.report.state is State.READY
        )


def roster(pods: Sequence[SeenPod], voices: Voices, now: float) -> list[Member]:
    """Also forgets the voices of workers that have gone."""
    fresh = [pod for pod in pods if not pod.is_stale(now)]
    members = [Member.reported(pod, report) for pod in fresh for report in pod.heartbeat.workers]
    unclaimed = {(voice.node, voice.pid): voice for voice in voices.all()}
    for member in members:
        voice = unclaimed.get((member.node, member.pid))
        # A StatefulSet's new pod has the name, and often the pid, of one that said goodbye.
        if voice and voice.heard_at >= (member.started_at or 0) - 1:
            member.voice = unclaimed.pop((member.node, member.pid))
    contested = _join_by_pid([each for each in members if _has_assumed_name(each)], unclaimed)
    for member in members:
        if member.voice and member.pod:
            member.voice.pod_id, member.voice.pool = member.pod.id, member.pod.heartbeat.pool

    watched = {pod.id for pod in fresh}
    for voice in unclaimed.values():
        if voice.pod_id in watched or not voice.is_fresh(now):
            voices.forget(voice)
        else:
            members.append(Member.heard(voice, ambiguous=voice.pid in contested))
    names = Counter(each.node for each in members if not (each.voice and each.voice.left and not each.report))
    for member in members:
        member.ambiguous |= names[member.node] > 1
    return members


def _has_assumed_name(member: Member) -> bool:
    return member.voice is None and member.report is not None and not member.report.reading.node.observed


def _join_by_pid(nameless: Sequence[Member], unclaimed: dict[tuple[str, int], Voice]) -> set[int]:
    """For workers that name themselves in-process. Returns the pids that stay in doubt."""
    by_pid: dict[int, list[Voice]] = defaultdict(list)
    for voice in unclaimed.values():
        by_pid[voice.pid].append(voice)
    seekers = Counter(member.pid for member in nameless)
    for member in nameless:
        hostname = member.pod.heartbeat.pod.hostname.partition(".")[0] if member.pod else ""
        same_pid = by_pid[member.pid]
        same_host = [each for each in same_pid if each.node.rpartition("@")[2].partition(".")[0] == hostname]
        matches = same_host or (same_pid if seekers[member.pid] == 1 else [])
        if len(matches) == 1 and (match := unclaimed.pop((matches[0].node, member.pid), None)):
            member.voice, member.node = match, match.node
    return {member.pid for member in nameless if member.voice is None}

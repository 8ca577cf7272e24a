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
        if voice and _may_be_of(voice, member):
            member.voice = unclaimed.pop((member.node, member.pid))
    contested = _join_by_pid([each for each in members if not each.voice], unclaimed)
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


def _may_be_of(voice: Voice, member: Member) -> bool:
    """A StatefulSet's new pod has the name, and often the pid, of one that said goodbye."""
    return voice.heard_at >= (member.started_at or 0) - 1


def _join_by_pid(voiceless: Sequence[Member], unclaimed: dict[tuple[str, int], Voice]) -> set[int]:
    """For workers that are named in-process, or by a variable. Returns the pids that stay in doubt."""
    by_pid: dict[int, list[Voice]] = defaultdict(list)
    by_host: dict[tuple[int, str], list[Voice]] = defaultdict(list)
    for voice in unclaimed.values():
        by_pid[voice.pid].append(voice)
        by_host[voice.pid, _short(voice.node.rpartition("@")[2])].append(voice)
    seekers = Counter(member.pid for member in voiceless if _has_assumed_name(member))
    for member in voiceless:
        matches = by_host[member.pid, _short(member.pod.heartbeat.pod.hostname) if member.pod else ""]
        if not matches and _has_assumed_name(member) and seekers[member.pid] == 1:
            matches = by_pid[member.pid]
        if len(matches) == 1 and _may_be_of(matches[0], member):
            member.voice = unclaimed.pop((matches[0].node, member.pid), None)
            member.node = member.voice.node if member.voice else member.node
    return {member.pid for member in voiceless if member.voice is None and _has_assumed_name(member)}


def _has_assumed_name(member: Member) -> bool:
    return member.report is not None and not member.report.reading.node.observed


def _short(hostname: str) -> str:
    return hostname.partition(".")[0]

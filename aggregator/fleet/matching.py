"""The heartbeats that workers send by themselves, and which sidecar's report each belongs to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aggregator.fleet.deadlines import Deadlines
from aggregator.fleet.reports import SeenPod
from aggregator.model.grouping import grouped
from aggregator.model.worker import NodePid, OwnHeartbeat, Setup, Worker
from heartbeat.models import Heartbeat, State, WorkerReport
from heartbeat.readings import Source, reading_from

CLOCK_SLACK_SECONDS = 1.0
"""A worker's start time comes from its age in a heartbeat, which is up to this much off."""
_UNSEEN = "its sidecar cannot see it, and it is known from its own heartbeats"


class Match(Struct, gc=False):
    """One worker, known from its sidecar's report, its own heartbeat, or both."""

    key: str
    pod_id: str
    node_pid: NodePid
    started_at: float | None
    heard: OwnHeartbeat | None
    pod: SeenPod | None = None
    report: WorkerReport | None = None
    is_ambiguous: bool = False
    """What it says by itself cannot be told from another worker's, since they share a name or a pid."""
    is_blocked: bool = False

    def ran_at(self, when: float) -> bool:
        """Whether this run of the worker had begun by then. A successor may have its name and pid."""
        return when >= (self.started_at or 0) - CLOCK_SLACK_SECONDS

    def worker(self, key: str, name: str, setup: Setup, running: int | None, took_at: float | None) -> Worker:
        """This worker in the neutral form, with what its kind has found out about it."""
        report_id = self.report.id if self.report else None
        return Worker(
            key,
            self.pod_id,
            self.node_pid,
            name,
            setup,
            running,
            self.started_at,
            took_at,
            report_id=report_id,
        )


class _Seeker(NamedTuple):
    """A reported worker whose own heartbeats have not been found, or with no report, a blind sidecar."""

    pod_id: str
    host: str
    report_id: str = ""
    node_pid: NodePid = ("", 0)
    started_at: float = 0
    has_assumed_name: bool = False

    def could_be(self, heard: OwnHeartbeat) -> bool:
        """Whether a worker of another name and host may be this one. It is not, if it was there first."""
        return heard.first_heard_at >= self.started_at - CLOCK_SLACK_SECONDS


class OwnHeartbeats:
    """Each worker's latest heartbeat, and the pod that has claimed it."""

    def __init__(self, current_seconds: float) -> None:
        """A heartbeat is current for `current_seconds`. After that its worker is described again."""
        self.latest: dict[NodePid, OwnHeartbeat] = {}
        self.owners: dict[NodePid, str] = {}
        self.contested: set[NodePid] = set()
        """The unclaimed workers that may each be a reported one, whose name is unknown."""
        self._changed: set[NodePid] = set()
        self._current = Deadlines[NodePid](current_seconds)
        self._overdue: set[NodePid] = set()
        self._seekers: dict[str, list[_Seeker]] = {}
        self._found: dict[str, dict[str, NodePid]] = {}
        """By pod and report: the heartbeats that were found for seekers."""
        self._let_go: dict[str, list[NodePid]] = {}
        self._should_search = False

    def hear(self, key: NodePid, heard: OwnHeartbeat, now: float, *, is_news: bool) -> None:
        """Take a worker's latest heartbeat. News, or the end of a gap, has the worker described again."""
        if is_news or key in self._overdue:
            last = self.latest.get(key)
            is_back = key in self._overdue and key not in self.owners
            self._should_search |= not last or last.first_heard_at != heard.first_heard_at or is_back
            self._changed.add(key)
            self._overdue.discard(key)
        self.latest[key] = heard
        if not heard.is_spoken_for:
            self._current.renew(key, now)

    def has_counts_of(self, key: NodePid, heard: OwnHeartbeat) -> bool:
        """Whether a pod has claimed a worker, and already has the counts in this heartbeat of it."""
        last = self.latest[key]
        return key in self.owners and (last.running, last.started) == (heard.running, heard.started)

    def mark(self, key: NodePid, heard: OwnHeartbeat, *, is_spoken_for: bool) -> None:
        """Note whether a sidecar says all that a worker's heartbeats could, so that they need no deadline."""
        if is_spoken_for:
            self._overdue.discard(key)
        elif heard.is_spoken_for:
            self._overdue.add(key)  # Until its next heartbeat, which has a deadline again.
        self.latest[key] = replace(heard, is_spoken_for=is_spoken_for)

    def forget(self, key: NodePid) -> None:
        """Forget a worker's heartbeats, until it sends another."""
        if self.latest.pop(key, None):
            self._changed.add(key)
            self._overdue.discard(key)
            self._should_search = True

    def note_overdue(self, now: float) -> None:
        """Count each worker as changed whose heartbeat is no longer current, since time alone now matters."""
        heard = ((key, self.latest.get(key)) for key in self._current.overdue(now))
        self._overdue.update(key for key, each in heard if each and not each.is_spoken_for)
        self._changed |= self._overdue

    def take_changes(self) -> tuple[set[NodePid], set[str]]:
        """The workers that have changed since the last call, and the pods for which one has been found."""
        pod_ids = self._search() if self._should_search else set()
        changed, self._changed, self._should_search = self._changed, set(), False
        return changed, pod_ids

    def match(self, pod: SeenPod, reports: Sequence[WorkerReport], now: float) -> list[Match]:
        """Claim the heartbeats of a pod's workers. A blind sidecar gets those of its host name."""
        beat, matches, seekers = pod.heartbeat, [], []
        found = self._found.pop(pod.id, None)
        self._changed.update(self._let_go.pop(pod.id, ()))
        if beat.is_blind:
            reports = self._unseen(beat, found or {}, now)
            seekers.append(_Seeker(pod.id, _host(beat.pod.hostname)))
        for report in reports:
            key = named = report.reading.node.value or "", report.pid
            if found and found.get(report.id) in self.latest:
                key = self._found.setdefault(pod.id, {})[report.id] = found[report.id]
            started_at = pod.written_at - report.age_seconds
            if not (heard := self._claim(key, pod, started_at)):
                is_assumed = not report.reading.node.observed
                seekers.append(
                    _Seeker(pod.id, _host(beat.pod.hostname), report.id, named, round(started_at), is_assumed)
                )
            matches.append(
                Match(
                    f"{pod.id}/{report.id}", pod.id, key if heard else named, started_at, heard, pod, report
                )
            )
        if seekers:
            self._should_search |= seekers != self._seekers.get(pod.id)
            self._seekers[pod.id] = seekers
        elif self._seekers:
            self._drop_seekers(pod.id)
        return matches

    def release(self, pod_id: str, key: NodePid, *, has_gone: bool) -> None:
        """End a pod's claim on a worker's heartbeats. Unless it has gone, the worker counts by itself."""
        if self.owners.get(key) == pod_id:
            del self.owners[key]
            self._changed.add(key)
            self._should_search = True
            if has_gone:
                self.forget(key)
            else:
                self.let_go(pod_id, key)

    def let_go(self, pod_id: str, key: NodePid) -> None:
        """Have a worker that counts by itself looked at again once its pod's sidecar is heard."""
        self._let_go.setdefault(pod_id, []).append(key)

    def stop_seeking(self, pod_id: str) -> None:
        """Look no more for the workers of a pod that has fallen silent."""
        self._drop_seekers(pod_id)
        self._found.pop(pod_id, None)

    def forget_pod(self, pod_id: str) -> None:
        """Forget a pod that has long been silent."""
        self._let_go.pop(pod_id, None)

    def _drop_seekers(self, pod_id: str) -> None:
        self._should_search |= bool(self._seekers.pop(pod_id, None) and self.contested)

    def _claim(self, key: NodePid, pod: SeenPod, started_at: float) -> OwnHeartbeat | None:
        heard, owner = self.latest.get(key), self.owners.get(key)
        if not heard or heard.heard_at < started_at - CLOCK_SLACK_SECONDS or owner not in (pod.id, None):
            return None
        self.owners[key] = pod.id
        self._changed.discard(key)  # The pod is being described with this very heartbeat.
        if (heard.pod_id, heard.pool) != (pod.id, pod.heartbeat.pool):
            heard = self.latest[key] = replace(heard, pod_id=pod.id, pool=pod.heartbeat.pool)
        return heard

    def _unseen(self, beat: Heartbeat, found: Mapping[str, NodePid], now: float) -> list[WorkerReport]:
        """The reports that a blind sidecar would make of the workers that were found for it."""
        state = State.DRAINING if beat.drain else State.READY
        return [
            WorkerReport(
                name,
                heard.pid,
                state,
                _UNSEEN,
                beat.age_seconds,
                reading_from(Source.ASSUMED, node=heard.node),
            )
            for name, key in found.items()
            if (heard := self.latest.get(key)) and heard.is_fresh(now) and beat.state is not State.STOPPED
        ]

    def _search(self) -> set[str]:
        """Find unclaimed heartbeats for the seekers. Returns the pods for which any was found."""
        seekers = [seeker for each in self._seekers.values() for seeker in each]
        free = {key: self.latest[key] for key in self.latest.keys() - self.owners.keys()} if seekers else {}
        pairs = list(_pairs(seekers, free)) if free else []
        for seeker, key in pairs:
            self._found.setdefault(seeker.pod_id, {})[seeker.report_id or f"unseen-{key[1]}"] = key
        matched = {seeker for seeker, _ in pairs}
        earliest_last = sorted(set(seekers) - matched, key=lambda each: -each.started_at)
        nameless = {each.node_pid[1]: each for each in earliest_last if each.has_assumed_name}
        contested = {
            key for key, heard in free.items() if key[1] in nameless and nameless[key[1]].could_be(heard)
        }
        self._changed |= contested ^ self.contested
        self.contested = contested
        return {each.pod_id for each in matched}


def _pairs(
    seekers: Sequence[_Seeker], free: dict[NodePid, OwnHeartbeat]
) -> Iterator[tuple[_Seeker, NodePid]]:
    """Pair by node name and pid, or else by host name and pid, as for a name that is set in code."""
    by_host = grouped((_host(node), (node, pid)) for node, pid in free)
    by_pid = grouped((pid, (node, pid)) for node, pid in free)
    nameless = Counter(each.node_pid[1] for each in seekers if each.has_assumed_name)
    blind = Counter(each.host for each in seekers if not each.report_id)
    for seeker in sorted(seekers, key=lambda each: (each.node_pid not in free, not each.report_id)):
        on_host, pid = by_host.get(seeker.host, ()), seeker.node_pid[1]
        keys: Sequence[NodePid] = [key for key in on_host if key[1] == pid or not seeker.report_id]
        if seeker.node_pid in free:
            keys = [seeker.node_pid]
        elif not keys and seeker.has_assumed_name and nameless[pid] == 1:
            keys = [key for key in by_pid.get(pid, ()) if key in free and seeker.could_be(free[key])]
        keys = [
            key
            for key in keys
            if key in free and free[key].heard_at >= seeker.started_at - CLOCK_SLACK_SECONDS
        ]
        for key in keys if (len(keys) if seeker.report_id else blind[seeker.host]) == 1 else ():
            del free[key]
            yield seeker, key


def _host(name: str) -> str:
    """The host in a node name or a Sidekiq identity, with no domain."""
    return name.rpartition("@")[2].partition(":")[0].partition(".")[0]

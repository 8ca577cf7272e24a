"""The pod as the sidecar knows it. Each look updates the workers, the drain and the run directory."""

import logging
import math
import socket
from collections.abc import Sequence
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from heartbeat.models import UNSEEN_SECONDS, VERSION, Finding, Findings, Heartbeat, PodIdentity, State
from heartbeat.usage import Resources
from sidecar.drain.drain import Drain
from sidecar.drain.unseen import unseen_drain
from sidecar.proc.processes import ProcessTable
from sidecar.reporting.activity import RecentActivity
from sidecar.reporting.endings import UNSEEN, Endings
from sidecar.reporting.probes import pod_state, probes
from sidecar.reporting.recorder import Watched
from sidecar.run_dir import DrainRequest, RunDir
from sidecar.settings import SidecarSettings
from sidecar.tap.headroom_tap import clock
from sidecar.tap.headroom_tap.container import WHOLE_POD
from sidecar.workers.kind import WorkerKind, WorkerView
from sidecar.workers.worker import Worker

log = logging.getLogger(__name__)

_WRITING_SECONDS = 0.5
"""How long to wait for the hook to write its line in a request file that is empty.

After that the volume is taken to be full. Nothing says who has asked, so the whole pod is drained.
"""


class Pod:
    """The pod's workers and its drain. `heartbeat` and `probes` hold the result of the last look."""

    def __init__(
        self,
        settings: SidecarSettings,
        kind: WorkerKind[Any],
        table: ProcessTable,
        run_dir: RunDir,
        now: float,
    ) -> None:
        self._settings = settings
        uid = settings.pod_uid or run_dir.uid
        self.identity = PodIdentity(settings.pod_namespace, settings.pod_name, uid, socket.gethostname())
        self._kind = kind
        self._table = table
        self._run_dir = run_dir
        self._workers: dict[str, Worker] = {}
        self._problems: tuple[str, ...] = ()
        self._request_seen: DrainRequest | None = None
        self._marked_stuck: set[str] = set()
        self._activity = RecentActivity(now)
        self._endings = Endings(run_dir)
        self._has_unseen_worker = self._has_seen_worker = False
        self._limits: dict[str, str] = {}
        self._looked_at = -math.inf
        self.drain: Drain | None = None
        run_dir.guide_search(kind.unseen_signal)
        self.look(now)

    def learn(self, findings: Findings) -> None:
        """Take what the aggregator has found about each worker."""
        for worker_id, worker in self._workers.items():
            worker.learn(findings.get(worker_id, Finding()))
        self._limits.update(limit for each in findings.values() for limit in each.limits)

    def announce(self, killers: Sequence[str]) -> None:
        """Tell the workers of the tasks that they are to park, and of the queues that a policy limits."""
        self._kind.announce_notices(killers, self._limits)

    def terminate(self, now: float) -> None:
        """Drain for good, since the sidecar itself has been told to stop."""
        self._take_request(now)
        self._begin_drain(now, "SIGTERM").final = True

    def close(self) -> None:
        """Remove the files that only a running sidecar keeps true."""
        self._run_dir.set_file("ready", None)
        self._run_dir.set_file("stuck", None)
        if self.drain and not self.drain.has_workers:
            self._run_dir.forget_drain(self._request_seen)

    def look(self, now: float) -> None:
        """Look at the workers, advance any drain, and write the result to the run directory."""
        self._take_request(now)
        self._looked_at = now
        has_spared = self._follow_workers(now)
        self._follow_unseen_worker(now)
        if self.drain:
            self.drain.advance(now)
            self._note_drained(self.drain, now)
        self._find_problems()
        if self.drain and self._is_back_in_service(self.drain, now):
            log.info("the pod has outlasted its drain, and is back in service")
            self._run_dir.forget_drain(self._request_seen)
            self.drain = None
        self._conclude(now)
        self._update_run_dir(has_spared=has_spared)

    def journals(self, now: float) -> list[Watched]:
        """The journals of dead workers and of live ones, whose tasks must outlive the pod."""
        drain = self.drain
        watched = [
            Watched(each, drain.deadline - now if drain else None) for each in self._kind.dead_journals()
        ]
        for worker in self._workers.values():
            if journal := worker.view.journal:
                left = drain.deadline_of(worker.view) - now if drain and worker.is_drained else None
                watched.append(Watched(journal, left))
        return watched

    def journal_keepers(self) -> frozenset[tuple[str, bool]]:
        """The id of each worker that keeps a journal, and whether it has begun to consume."""
        views = (worker.view for worker in self._workers.values())
        return frozenset((each.origin.id, each.has_consumed) for each in views if each.journal)

    def _take_request(self, now: float) -> None:
        request = self._run_dir.drain_request()
        if not request or request == self._request_seen:
            return
        at = clock.from_wall(request.at)
        if not request.grace_spent and abs(now - at) < _WRITING_SECONDS:
            return
        self._request_seen = request
        at = min(max(at, self._looked_at), now)  # It came since the last look, however the clock has stepped.
        for container_id, spent in (request.grace_spent or {WHOLE_POD: 0}).items():
            self._begin_drain(at - spent, "a request", container_id).asked_at = at

    def _begin_drain(self, at: float, cause: str, container_id: str = WHOLE_POD) -> Drain:
        if self.drain is None:
            log.info("draining on %s, with %g s of grace", cause, self._settings.grace_seconds)
            grace, keeps = self._settings.grace_seconds, self._settings.keep_messages
            self.drain = Drain(
                self._kind, began_at=at, grace_seconds=grace, container_id=container_id, keeps_messages=keeps
            )
        self.drain.extend_to(container_id, began_at=at)
        return self.drain

    def _is_back_in_service(self, drain: Drain, now: float) -> bool:
        """Whether a drain was only for a restart of its container, and is over."""
        spared = [each.view for each in self._workers.values() if not each.is_drained]
        # The container's next worker may be unseen, or slow to come while another container's works on.
        is_staying = (spared or self._sees_nothing) and drain.has_outlived(UNSEEN_SECONDS, now)
        return not drain.has_workers and (is_staying or any(map(drain.is_outlasted_by, spared)))

    def _follow_workers(self, now: float) -> bool:
        """Find the workers and look at each. Returns whether some worker is outside any drain."""
        before, has_spared = self._workers, False
        self._workers = {
            view.origin.id: before.get(view.origin.id) or Worker(view, self._settings.given)
            for view in self._kind.find_workers(self._table)
        }
        self._has_seen_worker |= bool(self._workers)
        for worker_id in before.keys() - self._workers.keys():
            log.info("%s has gone", before[worker_id])
            self._run_dir.forget_signal(worker_id)
            if not ((gone := before[worker_id]).view.journal or gone.is_drained):
                self._endings.note(
                    gone.view, "its worker was killed, or crashed", gone.view.outcome_of_exit(), now
                )
        for worker in self._workers.values():
            worker.look(now, is_drained=self._is_drained(view := worker.view))
            has_spared |= not worker.is_drained
            if not worker.is_drained and (lost := view.take_slot_losses()).unfinished and not view.journal:
                cause = "one of its worker's processes was ended, as for memory, a time limit or a revocation"
                self._endings.note(view, cause, lost, now, part=f"/{now:.2f}")
        return has_spared

    def _is_drained(self, worker: WorkerView) -> bool:
        return self.drain is not None and self.drain.admit(worker)

    def _note_drained(self, drain: Drain, now: float) -> None:
        for worker, outcome in drain.outcomes(now):
            if not worker.journal:
                is_late = drain.ran_out_of_time(worker)
                cause = "its pod's grace period ran out" if is_late else "a drain went wrong"
                self._endings.note(worker, cause, outcome, now)

    def _find_problems(self) -> None:
        problems = [
            f"{worker.view.reading.node.value} runs as another user, so the sidecar may not signal it: "
            "give both containers the same runAsUser and runAsGroup"
            for worker in self._workers.values()
            if not worker.view.can_be_stopped
        ]
        problems += self._kind.problems
        for problem in set(problems) - set(self._problems):
            log.warning("%s", problem)
        self._problems = tuple(problems)

    def _conclude(self, now: float) -> None:
        workers = tuple(worker.report(now) for worker in self._workers.values())
        unrecorded = [each.view for each in self._workers.values() if not each.view.journal]
        self.heartbeat = Heartbeat(
            version=VERSION,
            pod=self.identity,
            pool=self._settings.pool_name,
            state=pod_state(
                workers, draining=bool(self.drain), has_unseen=bool(self.drain and self.drain.awaits_unseen)
            ),
            grace_seconds=self._settings.grace_seconds,
            age_seconds=round(now - self._run_dir.created_at, 2),
            workers=workers,
            drain=self.drain.report(now) if self.drain else None,
            problems=self._problems,
            activity=self._activity.update(self._kind.new_activity, now),
            endings=self._endings.update(unrecorded, now),
            taps_off=tuple(self._kind.taps_off),
            runs_scheduler=self._settings.runs_beat or self._kind.runs_scheduler,
            keeps_messages=self._settings.keep_messages,
            is_blind=self._is_blind,
            usage=self._activity.usage,
            resources=self._resources,
        )
        have_consumed = all(worker.view.has_consumed for worker in self._workers.values())
        self.probes = probes(
            self.heartbeat,
            kind=self._kind.name,
            all_have_consumed=have_consumed,
            cannot_tell=self._cannot_tell(now),
        )

    @property
    def _resources(self) -> Resources | None:
        """What the flags say, with the limits that are really in force if a lone worker can tell them."""
        given = self._settings.resources
        seen = [each.view.limits for each in self._workers.values()]
        known = replace(given, **to_builtins(seen[0])) if len(seen) == 1 else given
        return known if known != Resources() else None

    @property
    def _is_blind(self) -> bool:
        """Whether any worker that the pod has is out of sight."""
        is_untapped = not self._has_seen_worker or self._kind.has_unseen_worker
        return is_untapped and not self._workers and self._table.sees_only_itself

    @property
    def _sees_nothing(self) -> bool:
        return self._is_blind or not self._has_seen_worker

    def _cannot_tell(self, now: float) -> bool:
        """Whether the workers have had time to start, and nothing would show that they have."""
        if not self._workers:
            return self._sees_nothing and now - self._run_dir.created_at > UNSEEN_SECONDS
        views = (each.view for each in self._workers.values() if each.view.state is State.STARTING)
        return all(each.is_opaque and now - each.origin.started_at > UNSEEN_SECONDS for each in views)

    def _update_run_dir(self, *, has_spared: bool) -> None:
        set_file, state, report = self._run_dir.set_file, self.heartbeat.state, self.heartbeat.drain
        views = (worker.view for worker in self._workers.values())
        set_file(
            "workers",
            "".join(f"{each.origin.pid} {each.origin.ticks} {each.hook_signal}\n" for each in views),
        )
        if not self.drain:
            self._kind.announce_drain(None)
        set_file(
            "powerless", None if all(each.view.can_be_stopped for each in self._workers.values()) else ""
        )
        set_file("ready", "" if self.probes.ready.passed else None)
        self._mark_stuck_containers()
        set_file("stuck", self.probes.live.reason if state is State.STUCK else None)
        set_file("released", "" if self.drain and self.drain.releases_hook and not has_spared else None)
        if report is None or has_spared:
            set_file("drained", None)
        elif report.outcome:  # It stays while a supervisor's restarts are turned away.
            set_file("drained", f"{report.outcome}\n")

    def _mark_stuck_containers(self) -> None:
        workers = self._workers.values()
        stuck = {each.view.origin.container_id for each in workers if each.state is State.STUCK}
        for container_id in self._marked_stuck | {each.view.origin.container_id for each in workers}:
            self._run_dir.set_file(f"stuck-{container_id}", "" if container_id in stuck else None)
        self._marked_stuck = stuck

    def _follow_unseen_worker(self, now: float) -> None:
        had, self._has_unseen_worker = self._has_unseen_worker, self._kind.has_unseen_worker
        if not (drain := self.drain):
            if had and not self._kind.taps_off:
                self._endings.note_unseen(UNSEEN, now)
            return
        drain.awaits_unseen = False
        if self._has_unseen_worker:
            drain.unseen = UNSEEN
        if self._is_blind:
            drain.awaits_unseen, outcome = unseen_drain(self._run_dir, drain, now)
            drain.unseen = UNSEEN if drain.unseen == UNSEEN else outcome
        self._endings.note_unseen(drain.unseen, now)

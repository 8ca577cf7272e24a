"""A kind of worker with no processes, for the sidecar's logic on supplied time."""

from heartbeat.models import Outcome, State, WorkerReport
from heartbeat.readings import Reading, Source, merge, reading_from
from heartbeat.usage import Resources
from sidecar.proc.processes import Origin


class FakeWorker:
    """It is its own view and its own shutdown, and notes what it is asked to do."""

    journal, hook_signal, has_consumed, can_be_stopped, may_be_restarted = None, "TERM ", True, True, False
    master, is_opaque, limits = None, False, Resources()

    def __init__(self, name="w", *, running=0, started_at=0.0, container_started_at=0.0, container_id=""):
        self.origin = Origin(
            name, 7, 1, started_at, container_started_at, leads_container=True, container_id=container_id
        )
        self.state, self.reason, self.alive = State.READY, "it is consuming", True
        self.running, self.known, self.asked = running, Reading(), set()

    @property
    def reading(self):
        return merge(
            self.known, reading_from(Source.PROCESS_TABLE, node=self.origin.id, running=self.running)
        )

    @property
    def survives_sigterm(self):
        return "quiet" in self.asked

    def look(self, known, finding, now):
        self.known = known
        self.state, self.reason = (
            (State.STUCK, finding.stuck) if finding.stuck else (State.READY, "it is consuming")
        )

    def report(self, now):
        return WorkerReport(
            self.origin.id, 7, self.state, self.reason, now - self.origin.started_at, self.reading
        )

    def quiet(self):
        self.asked.add("quiet")

    def stop(self):
        self.asked.add("stop")

    def outcome(self, *, ended_in_time):
        return Outcome() if ended_in_time else Outcome(cut_off=self.running)

    @property
    def at_stake(self):
        return Outcome(cut_off=self.running)

    def take_slot_losses(self):
        return Outcome()

    def outcome_of_exit(self):
        return self.at_stake


class FakeKind:
    unseen_signal, problems = "TERM", ()
    name, new_activity, taps_off, has_unseen_worker, runs_scheduler = "Fake", (), (), False, False

    def __init__(self, *workers):
        self.workers, self.dead, self.terms = list(workers), [], None

    def find_workers(self, table):
        return [each for each in self.workers if each.alive]

    def dead_journals(self):
        return self.dead

    def announce_drain(self, terms):
        self.terms = terms

    def shutdown_of(self, worker):
        return worker

"""The drain of workers that the sidecar cannot see, which the preStop hook finds and signals by itself."""

from heartbeat.models import UNSEEN_SECONDS, Outcome
from sidecar.drain.drain import Drain
from sidecar.run_dir import RunDir

_PATIENCE_SECONDS = 2.0
"""The hook renews its mark five times a second while a worker runs, and ends with its container."""
_UNKNOWN = Outcome(unknown=1, estimated=True, reason="the sidecar could not see its worker's tasks")


def unseen_drain(run_dir: RunDir, drain: Drain, now: float) -> tuple[bool, Outcome]:
    """Whether such workers still run, and their outcome. One that left in time is taken to be clean."""
    waited_at = run_dir.hook_marked_at("waiting")
    forced_at = run_dir.hook_marked_at("forced")
    since = drain.asked_at - _PATIENCE_SECONDS
    if waited_at < since:  # No hook has found one.
        return False, _UNKNOWN if drain.asked_at - run_dir.created_at > UNSEEN_SECONDS else Outcome()
    is_waiting = now - waited_at < _PATIENCE_SECONDS
    # The last worker's exit may end the container, and the hook. If several still ran, some were killed.
    ended_together = not is_waiting and len(run_dir.read_file("hook/waiting").split()) > 1
    is_cut = ended_together or waited_at >= min(drain.terms.push_back_at.values()) or forced_at >= since
    return is_waiting, _UNKNOWN if is_cut else Outcome(estimated=True)

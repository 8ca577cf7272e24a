"""A prefork worker's children, seen from outside: which they are, which are busy, and how each ends.

A task can do anything to the child that runs it, so a child is known by more than its signal handlers, and
stays known. That it has gone does not show that its task finished: only its exit status does.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from signal import SIGQUIT, SIGTERM
from typing import NamedTuple

from heartbeat.models import BEAT_SECONDS
from sidecar.celery.discovery import has_slot_signals, is_slot, is_starting_slot, slots_by_pipes
from sidecar.proc import procfs
from sidecar.proc.exits import Exit
from sidecar.proc.processes import Process
from sidecar.tap.headroom_tap.children import MOST_FAILED_STARTS

_LENGTH_PREFIX_BYTES = 4
"""The size of the read in which an idle child waits: just the length of its next task."""
_EXIT_SECONDS = 1.5
"""How long an exiting child may look busy: it sleeps for a second first, as a task might."""
_TOGETHER_SECONDS = 0.15
"""How much later than its children a worker may be seen to go, when one kill has ended them all."""
_RECYCLED = 155
"""The exit code of a child that has reached its limit of tasks or memory."""


class Cut(NamedTuple):
    """The tasks that ended with their children."""

    surely: int = 0
    perhaps: int = 0

    def plus(self, other: "Cut") -> "Cut":
        """The sum of this count of cut-off tasks and another."""
        return Cut(self.surely + other.surely, self.perhaps + other.perhaps)


@dataclass(slots=True)
class _Slot:
    process: Process
    exit: Exit
    is_busy: bool | None = None
    catches_sigterm: bool = True
    task_pipe: int | None = None
    idle_at: float = 0
    gone_at: float = 0
    has_task: bool = False
    """It was seen busy while its worker was in its event loop, and has not been idle since."""
    is_exiting: bool = False
    """It has only just ceased to be idle, in a worker that starts no more tasks."""
    was_just_idle: bool = False
    """It was idle so lately that it may only look busy because it is exiting."""
    was_left_idle: bool = False
    """It was idle at the last look before its worker began to stop."""
    may_get_a_task: bool = True
    """Its worker was still taking tasks at the last look that saw it alive."""


class Slots:
    """Follows the children of one worker."""

    def __init__(self, worker: Process) -> None:
        self._worker = worker
        self._slots: dict[Process, _Slot] = {}
        self._others: set[Process] = set()
        """The children that are known to be no slots, such as beat."""
        self._gone: list[_Slot] = []
        """The children that have only just gone. A later look shows whether the worker went too."""
        self.recycles = False
        """Whether a child has been seen to go that may only have been replaced."""
        self._idle_exits = 0
        """How many children exited with 0 after being seen idle: by a shutdown, or a task's sys.exit."""
        self._cut = Cut()
        self.starting: set[Process] = set()
        """The children that cannot run a task yet."""
        self._failed_starts = 0
        self.most = 0
        """The most children seen at once. Their number dips while one is replaced, and in a shutdown."""
        self.ignore_sigterm: bool | None = None
        """Whether the children were started with SIGTERM ignored, as under REMAP_SIGTERM."""

    @property
    def processes(self) -> list[Process]:
        """The live children."""
        return list(self._slots)

    @property
    def busy(self) -> int | None:
        """How many run a task. None where the kernel does not say, or none has ever been seen.

        A child that has just been killed counts until its end is judged, so that its task is always in view.
        """
        killed = (slot for slot in self._gone if (status := slot.exit.status()) and os.WIFSIGNALED(status))
        states = [slot.is_busy and not slot.is_exiting for slot in (*self._slots.values(), *killed)]
        return None if None in states or not self.most else sum(map(bool, states))

    @property
    def are_all_starting(self) -> bool:
        """Whether there are children, and none can run a task yet."""
        return bool(self.starting) and not self._slots

    @property
    def expected(self) -> int:
        """How many of the starting children can be expected to become slots."""
        return len(self.starting) * (self._failed_starts < MOST_FAILED_STARTS)

    @property
    def has_idle(self) -> bool:
        """Whether a child awaits a task, as none does for long once its worker is leaving."""
        return any(slot.is_busy is False for slot in self._slots.values())

    def look(
        self,
        descendants: Sequence[Process],
        now: float,
        *,
        is_consuming: bool,
        is_stopping: bool,
        may_fork: bool,
    ) -> None:
        """Find the worker's children, and note which are busy and which have died. Call it while it lives."""
        for slot in list(self._gone):
            # Celery may take 5 s to reap a child.
            if now - slot.gone_at >= _TOGETHER_SECONDS and not slot.exit.awaits_reaping:
                self._gone.remove(slot)
                self._cut = self._cut.plus(self._judge_alone(slot, is_stopping=is_stopping))
        if is_consuming and not is_stopping:  # With no shutdown, a task may have caused each idle exit.
            self._cut, self._idle_exits = self._cut.plus(Cut(perhaps=self._idle_exits)), 0
        self._gone += [
            replace(self._slots.pop(each), gone_at=now) for each in list(self._slots) if not each.alive
        ]
        self._meet_children(
            {each for each in descendants if each.parent is self._worker},
            is_consuming=is_consuming,
            may_fork=may_fork,
        )
        channels = {each: procfs.wait_channel(each.pid) for each in self._slots}
        is_hidden = not any(channels.values()) and any(
            not each.status or each.status.state == "S" for each in channels
        )
        for process, slot in self._slots.items():
            subprocesses = [each for each in descendants if each.parent is process]
            is_idle = self._awaits_task(slot, channels[process], subprocesses)
            slot.is_busy = None if is_hidden else not is_idle
            slot.idle_at = now if is_idle else slot.idle_at
            slot.has_task = not is_idle and (slot.has_task or is_consuming)
            may_exit = is_stopping and not (is_consuming or slot.has_task)
            slot.is_exiting = may_exit and now - slot.idle_at < _EXIT_SECONDS
            slot.was_just_idle = now - slot.idle_at < BEAT_SECONDS + _EXIT_SECONDS
            slot.may_get_a_task = not is_stopping
            if not is_stopping:  # A child that has had the signal no longer catches it.
                slot.catches_sigterm = bool(process.status and process.status.catches(SIGTERM))
                slot.was_left_idle = is_idle

    def take_cut(self) -> Cut:
        """The tasks of children that have died alone, since the last call."""
        cut, self._cut = self._cut, Cut()
        return cut

    def cut_with_worker(self, *, is_orderly: bool) -> Cut:
        """The tasks of the children that were left at the last look, now that the worker has gone."""
        cut = Cut()
        for slot in (*self._gone, *self._slots.values()):
            status = slot.exit.status()
            if (status is None and not is_orderly) or (status is not None and not _is_voluntary(status)):
                cut = cut.plus(_cut_by(slot, status))
        return cut

    def _meet_children(self, children: set[Process], *, is_consuming: bool, may_fork: bool) -> None:
        """Sort the new children into slots, starting slots and others: by their pipes, or else by signals."""
        self._others &= children
        new = children - self._slots.keys() - self._others
        by_pipes = slots_by_pipes(self._worker, new, known=self._slots) if new and may_fork else {}
        others = {each for each, is_a_slot in by_pipes.items() if not is_a_slot}
        if is_consuming:  # Out of its loop, the worker may have yet to poll the pipes of a new slot.
            self._others |= others
        new -= others
        self._failed_starts += sum(not each.alive for each in self.starting)
        self.starting = set(filter(is_starting_slot, new)) if may_fork else set()
        for child in (each for each in new - self.starting if each in by_pipes or is_slot(each)):
            self._failed_starts = 0
            child.is_known_slot = True
            self._slots[child] = _Slot(child, child.follow_exit())
            if child.status and has_slot_signals(child) and self.ignore_sigterm is None:
                self.ignore_sigterm = child.status.ignores(SIGTERM)
        if self._slots:
            self.most = max(self.most, len(self._slots) + len(self.starting) * is_consuming)

    def _judge_alone(self, slot: _Slot, *, is_stopping: bool) -> Cut:
        status = slot.exit.status()
        if status is None:  # Once is enough to say that we cannot tell: it may only be recycled.
            is_news, self.recycles = not self.recycles, True
            return Cut(perhaps=int(is_news and not is_stopping))
        if _is_voluntary(status):
            self.recycles |= status != 0
            # Only a shutdown has a child exit with 0, unless its task does so.
            self._idle_exits += status == 0 and not slot.is_busy
            return Cut(perhaps=int(status == 0 and bool(slot.is_busy) and not is_stopping))
        if _is_terminated(status) and not is_stopping:  # Celery does that to revoke a task, or to shrink.
            only_exited = slot.was_just_idle and not slot.catches_sigterm
            return Cut(perhaps=int(slot.is_busy is not False and not only_exited))
        return _cut_by(slot, status)

    def _awaits_task(self, slot: _Slot, channel: str | None, subprocesses: Sequence[Process]) -> bool:
        if channel is None or not ("pipe_read" in channel or "pipe_wait" in channel):
            return False
        if (read := procfs.blocked_read(slot.process.pid)) is None:  # Yama may hide it.
            return not (subprocesses and self._may_read_from(slot.process, subprocesses))
        # A task may read a pipe too, but another one, and seldom for just a length prefix.
        descriptor, size = read
        if size == _LENGTH_PREFIX_BYTES and slot.task_pipe is None and not subprocesses:
            slot.task_pipe = descriptor
        return size == _LENGTH_PREFIX_BYTES and slot.task_pipe in (None, descriptor)

    def _may_read_from(self, child: Process, subprocesses: Sequence[Process]) -> bool:
        """Whether a child reads a pipe that it shares with a subprocess, and not with its worker."""
        theirs = {name for each in subprocesses for name in (procfs.open_files(each.pid) or {}).values()}
        workers = (procfs.open_files(self._worker.pid) or {}).values()
        return bool((procfs.pipes_read(child.pid) & theirs).difference(workers))


def _cut_by(slot: _Slot, status: int | None) -> Cut:
    """What the forced end of one child has cost."""
    is_terminated = status is not None and _is_terminated(status)
    if slot.is_busy is False:  # It may have taken a task since the last look.
        return Cut(perhaps=int(slot.may_get_a_task and not is_terminated))
    if is_terminated and slot.was_left_idle and slot.is_exiting:  # The signal itself has woken it.
        return Cut()
    # The worker also sends SIGTERM to a child that is done, which one with no handler dies of.
    is_sure = slot.is_busy and (slot.catches_sigterm or not is_terminated)
    return Cut(surely=1) if is_sure else Cut(perhaps=1)


def _is_voluntary(status: int) -> bool:
    return os.WIFEXITED(status) and os.WEXITSTATUS(status) in (0, _RECYCLED)


def _is_terminated(status: int) -> bool:
    """Whether it ended on the signal that Celery sends, by itself or through billiard's handler."""
    return (os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)) in (SIGTERM, SIGQUIT)

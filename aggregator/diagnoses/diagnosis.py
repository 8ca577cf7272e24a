"""One thing that is wrong with a fleet, and helpers for wording it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from heapq import nsmallest

from aggregator.model.fleet import Fleet
from aggregator.model.grouping import grouped
from aggregator.model.pod import Pod, Shape

_NAMES_SHOWN = 3
"""Names to show in one diagnosis: enough to start looking, and few enough for one line."""


_RISKS = frozenset(
    {
        "lost",
        "unaccounted",
        "delayed",
        "ran-twice",
        "parked",
        "cut-off",
        "vanished",
        "silent",
        "unread",
        "crashed",
    }
    | {"grace-period", "drain-deadline", "visibility-timeout", "eviction", "delivery-limit", "revoked"}
    | {"tap-off", "no-sidecar", "pod", "missed", "unprotected", "newer-sidecar", "unreachable"}
    | {"other-broker", "unseen"}
)


class Severity(StrEnum):
    """How bad a diagnosis is. `headroom doctor` fails on a fault."""

    FAULT = "fault"
    """Scaling is wrong, or tasks are being lost, repeated or left waiting."""
    WARNING = "warning"


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What is wrong, with what, and how to fix it."""

    severity: Severity
    kind: str
    """A name that never changes, for scripts and alerts."""
    subject: str
    problem: str
    fix: str

    @property
    def is_risk(self) -> bool:
        """Whether it says that a task may be, or has been, lost or repeated."""
        return self.kind in _RISKS


def fault(kind: str, subject: str, problem: str, fix: str) -> Diagnosis:
    """A diagnosis of something that is doing harm."""
    return Diagnosis(Severity.FAULT, kind, subject, problem, fix)


def warning(kind: str, subject: str, problem: str, fix: str) -> Diagnosis:
    """A diagnosis of something that may do harm."""
    return Diagnosis(Severity.WARNING, kind, subject, problem, fix)


def split_fix(text: str, otherwise: str = "see the aggregator's log") -> tuple[str, str]:
    """Split a message of the form "cause: fix" in two."""
    problem, colon, fix = text.partition(": ")
    return problem, fix if colon else otherwise


def some(noun: str, names: Collection[str]) -> str:
    """Name a few and count the rest, as in "pods a, b, c and 4997 more"."""
    shown = ", ".join(nsmallest(_NAMES_SHOWN, names))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{noun}{'s' * (len(names) > 1)} {shown}{more}"


def some_pods(pods: Iterable[Pod]) -> str:
    """Name a few pods, and count the rest."""
    return some("pod", [each.name for each in pods])


def pods_by(fleet: Fleet, texts: Callable[[Shape], Iterable[str]]) -> Iterator[tuple[str, str]]:
    """Each text that the shapes of the pods that are heard give, with some of the pods that have it."""
    heard = ((shape, ids) for shape, ids in fleet.shapes.items() if not shape.is_silent)
    for text, found in grouped((text, ids) for shape, ids in heard for text in set(texts(shape))).items():
        yield text, some_pods(fleet.pods[each] for ids in found for each in ids)

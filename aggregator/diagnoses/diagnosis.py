"""One thing that is wrong with a fleet, and helpers for wording it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum

from heartbeat.kinds import Terms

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

    def in_terms_of(self, kind: Terms) -> "Diagnosis":
        """This diagnosis in one kind of worker's own words, such as "job" for "task"."""
        return replace(
            self,
            problem=kind.translate(self.problem),
            fix=kind.fixes.get(self.kind) or kind.translate(self.fix),
        )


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
    shown = ", ".join(sorted(names)[:_NAMES_SHOWN])
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{noun}{'s' * (len(names) > 1)} {shown}{more}"

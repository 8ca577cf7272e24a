"""The apps that one release serves, and which of them a namespace may reach."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

MAX_APPS = 100
"""The most apps in one file. Each is read every second, and a hundred idle ones take most of a core."""
EVERYWHERE = "*"
"""In a list of namespaces: all of them."""


class App(NamedTuple):
    """The workers of one kind on one broker and key prefix. One that flags alone describe has no name."""

    name: str = ""
    kind: str = "celery"
    namespaces: tuple[str, ...] = (EVERYWHERE,)
    served_at: str = ""
    """The address of its own aggregators, if it does not share a process."""


def is_listed(namespace: str, namespaces: Collection[str]) -> bool:
    """Whether a list of namespaces has this one, or all."""
    return bool(namespace) and (namespace in namespaces or EVERYWHERE in namespaces)


def apps_in(namespace: str, apps: Collection[App]) -> Sequence[App]:
    """The apps that list a namespace: by its name, or if none does, by listing all."""
    named = [each for each in apps if namespace in each.namespaces]
    return named or [each for each in apps if EVERYWHERE in each.namespaces]


def app_for(namespace: str, name: str | None, apps: Collection[App], *, key: str) -> App:
    """The app that something in a namespace belongs to, given any name in its `key`. Raises ValueError."""
    # Only the apps that this namespace may reach are named: the others are other teams' business.
    reachable = [each for each in apps if namespace in each.namespaces or EVERYWHERE in each.namespaces]
    if not reachable:
        raise ValueError(f"no app lists the namespace {namespace[:100]!r}: add it to its app's `namespaces`")
    found = [each for each in reachable if each.name in (name, "")] if name else apps_in(namespace, apps)
    if len(found) == 1:
        return found[0]
    choice = f"set {key} to {' or '.join(each.name for each in found or reachable)}"
    if name:
        raise ValueError(f"no app named {name[:100]!r} lists the namespace {namespace[:100]!r}: {choice}")
    raise ValueError(f"several apps list the namespace {namespace[:100]!r}: {choice}")

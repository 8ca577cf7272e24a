"""`headroom parked`: the tasks that dead workers were running."""

import asyncio
import json
import sys
import time
from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from datetime import UTC, datetime

from aggregator.brokers.kombu_format import envelope_of
from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.messages import redelivered
from aggregator.brokers.redis.restoring import push_once
from aggregator.model.account import OPERATOR
from aggregator.recovery.account_store import AccountStore
from aggregator.recovery.parking import Parked, Parking
from aggregator.runtime.store import StateStore
from headroom.flags import JsonFlag, value_of
from headroom.logs import printable
from headroom.store import listed_apps, open_store, read_store_settings
from headroom.terminal import show, table
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.settings import StoreSettings, split_names

_AGGREGATOR_SECONDS = 10.0
"""How long the lease holder may make no progress, which covers a change of holder."""


class ParkedSettings(StoreSettings):
    """The flags of `headroom parked`."""

    json_: JsonFlag = False


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """List, requeue or drop parked tasks, fail if there are any, or say that a silent pod is gone."""
    parser.add_argument(
        "action",
        type=str.lower,
        choices=["list", "requeue", "drop", "gone", "check"],
        help="gone says that a silent pod is gone, and check fails if any task is parked",
    )
    parser.add_argument(
        "ids", nargs="*", metavar="TASK_ID", help="the tasks to requeue or drop, or the pods that are gone"
    )
    parser.add_argument(
        "--all", action="store_true", help="requeue or drop every parked task; has no variable"
    )
    if "check" in arguments and not value_of("app", arguments) and len(apps := listed_apps(arguments)) > 1:
        return max(_check_app(name, deepcopy(parser), arguments) for name in apps)
    settings = read_store_settings(ParkedSettings, parser, arguments)
    chosen = parser.parse_args(arguments)
    has_ids = any(map(str.strip, chosen.ids))
    if chosen.action == "gone" and (chosen.all or not has_ids):
        raise UsageError("gone takes the names of pods that you know to be gone (see headroom doctor)")
    if chosen.action not in ("list", "check") and has_ids == chosen.all:
        raise UsageError(f"{chosen.action} takes either task ids or --all (see headroom parked list)")
    asyncio.run(_run(settings, chosen.action, chosen.ids if has_ids else ()))
    return 0


def _check_app(name: str, parser: ArgumentParser, arguments: list[str]) -> int:
    """Say whether one of several apps has parked tasks. Returns 1 if it has, or if that is unknown."""
    print(f"{name}: ", end="", flush=True)
    try:
        asyncio.run(_run(read_store_settings(ParkedSettings, parser, arguments, app=name), "check", ()))
    except HeadroomError as error:
        print(error)
        return 1
    return 0


async def _run(settings: ParkedSettings, action: str, words: Sequence[str]) -> None:
    async with open_store(settings) as store:
        if action == "gone":
            await _confirm_gone(store, words)
            return
        parking = Parking(store)
        if action == "check":
            if count := await parking.count():
                raise HeadroomError(f"{count} still parked: requeue or drop them (see headroom parked list)")
            print("No task is parked.")
            return
        tasks = _choose(await parking.all(), words)
        if action == "list":
            _list(list(tasks.values()), as_json=settings.json_)
        elif action == "requeue":
            await _requeue(store, tasks)
        else:
            for ticket in tasks:
                await parking.drop(ticket)
            print(f"dropped {len(tasks)}")


def _choose(stored: dict[str, Parked | None], words: Sequence[str]) -> dict[str, Parked]:
    """The parked tasks that these arguments name, or all of them, oldest first."""
    tasks = {ticket: task for ticket, task in stored.items() if task}
    if unknown := len(stored) - len(tasks):
        print(f"headroom: {unknown} of an unknown format left alone: use a newer release", file=sys.stderr)
    wanted = _named(words, {task.task_id for task in tasks.values()}, "is not parked")
    chosen = (item for item in tasks.items() if not words or item[1].task_id in wanted)
    return dict(sorted(chosen, key=lambda item: item[1].parked_at))


def _list(tasks: list[Parked], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(task) for task in tasks], indent=2))
    elif tasks:
        rows = ((each.task_id, each.name, each.queue, _when(each), each.pod, each.why) for each in tasks)
        show(table(["TASK ID", "NAME", "QUEUE", "PARKED AT", "POD", "WHY"], rows))
    else:
        print("No task is parked.")


def _when(task: Parked) -> str:
    return f"{datetime.fromtimestamp(task.parked_at, UTC):%Y-%m-%dT%H:%M:%SZ}"


async def _requeue(store: StateStore, tasks: dict[str, Parked]) -> None:
    parking, expired = Parking(store), 0
    # Newest first, since each goes to the head of its queue.
    for ticket, task in reversed(tasks.items()):
        _, message = await parking.get(ticket)
        if message and _has_expired(message):
            expired += 1
        elif message and task.list_key:
            with suppress(MalformedError):
                await push_once(store, redelivered(message), task.list_key, ticket)
                await parking.drop(ticket)
        elif message:
            await parking.ask_to_requeue(ticket)  # Only the aggregator knows the broker.
    pending = await _await_aggregator(parking, set(tasks))
    left = tasks.keys() & (await parking.all()).keys()
    print(f"requeued {len(tasks) - len(left)}")
    if pending:
        raise HeadroomError(f"{pending} more will be requeued once an aggregator runs and reaches the broker")
    if refused := len(left) - expired:
        raise HeadroomError(f"{refused} stay parked: a message is not whole, or the broker refused it")
    if expired:
        raise HeadroomError(f"{expired} stay parked, past their `expires`: send them anew, and drop them")


def _has_expired(message: bytes) -> bool:
    """Whether a worker would discard this Celery message."""
    with suppress(MalformedError):
        return envelope_of(message).expires <= time.time()
    return False


async def _await_aggregator(parking: Parking, tickets: set[str]) -> int:
    """Wait while an aggregator requeues these tickets. Returns how many it has yet to requeue."""
    progress_at = time.monotonic()
    while pending := tickets.intersection(await parking.asked_to_requeue()):
        if pending != tickets:
            tickets, progress_at = pending, time.monotonic()
        if time.monotonic() - progress_at > _AGGREGATOR_SECONDS:
            break
        await asyncio.sleep(0.2)
    return len(pending)


def _named(words: Sequence[str], known: Collection[str], otherwise: str) -> set[str]:
    """The names that some arguments give. Each is one whole name if it can be, and else a pasted list."""
    wanted = set[str]()
    for word in (each.encode(errors="replace").decode() for each in words):
        whole = [each for each in (word, word.strip()) if each in known][:1]
        names = whole or split_names(",".join(word.split())) or [word] * bool(word.strip(" ,"))
        wanted.update(name if name in known else name.lower() for name in names)
    if missing := sorted(wanted.difference(known)):
        raise HeadroomError(f"{printable(missing[0])} {otherwise}, so nothing was done: check it")
    return wanted


async def _confirm_gone(store: StateStore, words: Sequence[str]) -> None:
    account = AccountStore(store)
    pods = {worker: each.header.pod for worker, each in (await account.silences.read()).items()}
    names = {worker: {pod.name, f"{pod.namespace}/{pod.name}"} for worker, pod in pods.items()}
    wanted = _named(words, set().union(*names.values()), "is not a silent pod with tasks on record")
    workers = [worker for worker in names if names[worker] & wanted]
    for name in wanted:
        if len(found := {pods[each].namespace for each in workers if name in names[each]}) > 1:
            raise HeadroomError(f"{printable(name)} is in {len(found)} namespaces: give it as NAMESPACE/NAME")
    await account.gone.write(dict.fromkeys(workers, OPERATOR))
    print(f"noted: the aggregator will now recover the tasks of {', '.join(sorted(map(printable, wanted)))}")

"""`headroom parked`: the tasks that dead workers were running."""

import asyncio
import json
import sys
import time
from argparse import ArgumentParser
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.restoring import push_once
from aggregator.recovery.parking import Parked, Parking
from aggregator.runtime.store import StateStore
from headroom.flags import JsonFlag, read_settings
from headroom.logs import printable
from headroom.status_tables import show, table
from headroom.store import open_store
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.settings import StoreSettings, split_names

_AGGREGATOR_SECONDS = 10.0
"""How long the lease holder may make no progress, which covers a change of holder."""


class ParkedSettings(StoreSettings):
    """The flags of `headroom parked`."""

    json_: JsonFlag = False


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """List, requeue or drop parked tasks."""
    parser.add_argument("action", type=str.lower, choices=["list", "requeue", "drop"])
    parser.add_argument("ids", nargs="*", metavar="TASK_ID", help="for requeue and drop")
    parser.add_argument("--all", action="store_true", help="every parked task; this one has no variable")
    settings = read_settings(ParkedSettings, parser, arguments)
    chosen = parser.parse_args(arguments)
    ids = split_names(",".join(" ".join(chosen.ids).split()))
    if chosen.action != "list" and bool(ids) == chosen.all:
        raise UsageError(f"{chosen.action} takes either task ids or --all (see headroom parked list)")
    asyncio.run(_run(settings, chosen.action, ids))
    return 0


async def _run(settings: ParkedSettings, action: str, ids: tuple[str, ...]) -> None:
    async with open_store(settings) as store:
        parking = Parking(store)
        tasks = _choose(await parking.all(), ids)
        if action == "list":
            _list(list(tasks.values()), as_json=settings.json_)
        elif action == "requeue":
            await _requeue(store, tasks)
        else:
            for ticket in tasks:
                await parking.drop(ticket)
            print(f"dropped {len(tasks)}")


def _choose(stored: dict[str, Parked | None], ids: tuple[str, ...]) -> dict[str, Parked]:
    """The parked tasks with these ids, or all of them, oldest first."""
    tasks = {ticket: task for ticket, task in stored.items() if task}
    if unknown := len(stored) - len(tasks):
        print(f"headroom: {unknown} of an unknown format left alone: use a newer release", file=sys.stderr)
    known = {task.task_id for task in tasks.values()}
    wanted = {task_id if task_id in known else task_id.lower() for task_id in ids}
    if missing := sorted(wanted - known):
        raise HeadroomError(f"{printable(missing[0])} is not parked, so nothing was done: check the id")
    chosen = (item for item in tasks.items() if not ids or item[1].task_id in wanted)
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
    parking = Parking(store)
    # Newest first, since each goes to the head of its queue.
    for ticket, task in reversed(tasks.items()):
        _, message = await parking.get(ticket)
        if message and task.list_key:
            with suppress(MalformedError):
                await push_once(store, message, task.list_key, ticket)
                await parking.drop(ticket)
        elif message:
            await parking.ask_to_requeue(ticket)  # Only the aggregator knows the broker.
    pending = await _await_aggregator(parking, set(tasks))
    left = tasks.keys() & (await parking.all()).keys()
    print(f"requeued {len(tasks) - len(left)}")
    if pending:
        raise HeadroomError(f"{pending} more will be requeued once an aggregator runs and reaches the broker")
    if left:
        raise HeadroomError(f"{len(left)} stay parked: a message is not whole, or the broker refused it")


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

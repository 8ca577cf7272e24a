"""`headroom order`: sets the mode of a queue's order."""

import asyncio
from argparse import ArgumentParser

from aggregator.model.ordering import OrderMode
from aggregator.ordering.modes import MAX_ORDERED_QUEUES, REFUSAL, Overrides
from headroom.logs import printable
from headroom.store import open_store, read_store_settings
from heartbeat.errors import HeadroomError, UsageError
from heartbeat.readings import MAX_NAME_LENGTH
from heartbeat.settings import StoreSettings, unquote

_DEFAULT = "default"


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Set or clear one queue's mode."""
    parser.add_argument("queue", metavar="QUEUE", type=unquote, help="the queue whose order to set")
    parser.add_argument(
        "mode",
        metavar="MODE",
        type=lambda word: unquote(word).lower(),
        choices=[*map(str, OrderMode), _DEFAULT],
        help="active reorders, shadow only reports the gain, fifo does nothing, "
        f"and {_DEFAULT} returns the queue to the aggregator's --order",
    )
    settings = read_store_settings(StoreSettings, parser, arguments)
    chosen = parser.parse_args(arguments)
    if not 0 < len(chosen.queue) <= MAX_NAME_LENGTH or "," in chosen.queue or not chosen.queue.isprintable():
        raise UsageError(f"QUEUE should be one queue's name, of at most {MAX_NAME_LENGTH} characters")
    if "://" in chosen.queue:
        raise UsageError("QUEUE should be a queue's name: a URL goes after --redis-url")
    asyncio.run(_set(settings, chosen.queue, chosen.mode))
    return 0


async def _set(settings: StoreSettings, queue: str, word: str) -> None:
    async with open_store(settings) as store:
        overrides = Overrides(store)
        if word == _DEFAULT:
            await overrides.clear(queue)
            print(f"{printable(queue)} follows the aggregator's --order")
        elif word != OrderMode.FIFO and await overrides.are_refused():
            raise HeadroomError(REFUSAL)
        elif len({*await overrides.read(), queue}) > MAX_ORDERED_QUEUES:
            raise HeadroomError(
                f"{MAX_ORDERED_QUEUES} queues have a mode already: set one of them to {_DEFAULT}"
            )
        else:
            await overrides.set(queue, OrderMode(word))
            print(f"{printable(queue)} is {word}")
        if not await store.redis.exists(store.keys.lease):
            print("No aggregator is running on this Redis and --key-prefix. The next one will follow this.")

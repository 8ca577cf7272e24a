"""The aggregator's advice, laid out for a terminal."""

from collections.abc import Iterator

from rich.text import Text

from aggregator.advice.item import duration
from headroom.logs import printable
from headroom.status_tables import Json


def render_advice(answer: Json) -> Text:
    """Each item with its evidence, its lines and its effect, and then the pools that have none."""
    lines = [line for number, each in enumerate(answer["advice"], 1) for line in _item(number, each)]
    for pool in answer["pools"]:
        if pool["withheld"] or not pool["items"]:
            verdict = pool["withheld"] or "nothing to change"
            lines.append(Text(printable(f"{_name(pool)}: {verdict} ({_basis(pool)})")))
    if any(each["items"] > 1 for each in answer["pools"]):
        lines.append(Text("Each effect is that of one change alone. Make one for a pool, and ask again."))
    return Text("\n").join(
        lines or [Text("There is no pool to advise on yet. It takes a ready pod with a sidecar.")]
    )


def _item(number: int, item: Json) -> Iterator[Text]:
    gain = (
        f"averts {item['gain_in']}"
        if item["gain_in"] in ("OOM kills", "evictions")
        else f"{item['gain']:.0%} off the {item['gain_in']}"
    )
    yield Text(printable(f"{number}. {_name(item)}: {item['summary']} ({item['kind']}: {gain})"), "bold")
    yield from (Text(printable(f"   - {each}")) for each in item["evidence"])
    yield Text()
    yield from (
        Text(printable(f"     {line}"), "cyan") for each in item["change"] for line in each.split("\n")
    )
    yield Text()
    yield Text(printable(f"   Expected: {item['effect']}. This rests on {_basis(item)}."))
    yield Text()


def _name(row: Json) -> str:
    return (f"{row['app']}: " if "app" in row else "") + f"pool {row['pool']}"


def _basis(row: Json) -> str:
    return f"{duration(row['history_seconds'])} of history, with {row['tasks']:,} tasks"

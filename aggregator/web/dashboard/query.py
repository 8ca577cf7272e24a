"""The page's address, and the filtering, sorting and paging of a table that it asks for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field

from aggregator.web.views import Json
from heartbeat.readings import OrNone

RANGES = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}
PAGE_SIZE = 25
"""The rows on one page of a table: about one screen."""

Row = TypeVar("Row")


class Query(BaseModel, frozen=True):
    """What the viewer has chosen. A value that makes no sense is taken as not given."""

    view: Annotated[Literal["queues", "pods", "tasks", "risks", "advice"] | None, OrNone] = None
    queue: str | None = None
    pool: str | None = None
    pod: str | None = None
    range: Annotated[Literal["hour", "day", "week", "month"] | None, OrNone] = None
    filter: str = Field("", max_length=1000)
    sort: str = ""
    """A column, with - before it for the largest first."""
    page: Annotated[Annotated[int, Field(ge=0)] | None, OrNone] = None


def page_of(
    rows: Sequence[Row],
    query: Query,
    *,
    orders: Mapping[str, Callable[[Row], Any]],
    usual_sort: str,
    text: Callable[[Row], str],
    size: int = PAGE_SIZE,
) -> Json:
    """One page of a table. Rows that sort alike are in the order of their names, and so stay in place."""
    words = query.filter.casefold().split()
    sort = query.sort if query.sort.lstrip("-") in orders else usual_sort
    found = [row for row in rows if all(word in text(row).casefold() for word in words)]
    found.sort(key=orders["name"])
    found.sort(key=orders[sort.lstrip("-")], reverse=sort.startswith("-"))
    page = min(query.page or 0, max(0, len(found) - 1) // size)
    shown = found[page * size : (page + 1) * size]
    return {"rows": shown, "sort": sort, "page": page, "size": size, "matching": len(found), "all": len(rows)}


def by_field(*path: str) -> Callable[[Json], float]:
    """The order of rows by a number in them. An unknown one is the least."""

    def number(row: Json) -> float:
        value: Any = row
        for step in path:
            value = value and value[step]
        return -1 if value is None else float(value)

    return number

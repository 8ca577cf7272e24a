"""Tables and their cells, for any command's output."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from headroom.logs import printable

_PIPE_WIDTH = 200


def terminal() -> Console:
    """A console for standard output. In a pipe it is wide, so that rows stay whole."""
    return console if (console := Console()).is_terminal else Console(width=_PIPE_WIDTH)


def show(content: RenderableType) -> None:
    """Print to standard output."""
    terminal().print(content)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table whose cells are plain text, never markup."""
    result = Table(box=None, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell_text(cell))) for cell in row))
    return result


def seconds_text(seconds: float | None, *, estimated: bool = False) -> str:
    """A time for a table's cell. An estimate has a ~ before it."""
    return estimate_text(seconds and float(seconds), estimated) + " s" * (seconds is not None)


def cell_text(value: object) -> str:
    """Any value as a table shows it."""
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1f}"
    return ",".join(value) if isinstance(value, list) else str(value)


def estimate_text(value: float | None, estimated: bool) -> str:
    """A number for a table's cell, with a ~ before it if it is an estimate."""
    return f"~{cell_text(value)}" if estimated and value is not None else cell_text(value)

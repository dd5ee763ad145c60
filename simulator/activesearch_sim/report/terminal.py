"""Plain-text tables on standard output."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from activesearch.errors import escape_unprintable


def create_console() -> Console:
    """Return a console that prints text literally, without markup, highlighting or emoji codes."""
    return Console(markup=False, highlight=False, emoji=False)


def build_table(rows: Sequence[Sequence[str]]) -> Table:
    """Return a borderless table whose heading is `rows[0]`. Control characters in cells are escaped."""
    table = Table(*rows[0], box=None)
    for row in rows[1:]:
        table.add_row(*map(escape_unprintable, row))
    return table

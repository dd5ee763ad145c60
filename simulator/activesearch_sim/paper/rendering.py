"""Output of tables and figures to a terminal or as HTML."""

import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import rich.box
import rich.table
from markupsafe import Markup
from rich.console import Console

from activesearch_sim.report.page import render_template


@dataclass(frozen=True)
class Table:
    """Rows of text under a header."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass(frozen=True)
class Figure:
    """Captioned panels, each a chart or the data URL of an image."""

    title: str
    note: str
    panels: Sequence[tuple[str, Markup | str]]


def print_tables(*tables: Table) -> None:
    """Print `tables` to stdout. The width is fixed, because Rich truncates cells to fit a narrow terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has μ or –
    console = Console(width=200, markup=False, highlight=False)
    for table in tables:
        rich_table = rich.table.Table(
            *table.header, box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False
        )
        for row in table.rows:
            rich_table.add_row(*row)
        console.print(table.title, style="bold")
        console.print(rich_table)
        console.print(table.note + "\n" if table.note else "")


def render_page(tables: Iterable[Table], figures: Iterable[Figure]) -> str:
    """Return a self-contained HTML page with `tables` and `figures`."""
    return render_template("paper.html", title="The papers' experiments", tables=tables, figures=figures)

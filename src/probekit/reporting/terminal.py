"""Tables and sentences on standard output."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from probekit.progress import printable
from probekit.reporting.tables import Cell, Table

WIDTH_IN_A_LOG = 110


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = WIDTH_IN_A_LOG
    return console


def print_text(text: str, style: str | None = None) -> None:
    _console().print(printable(text), style=style)


def print_table(table: Table) -> None:
    console = _console()
    drawn = _drawn(table, between=" ")
    if console.measure(drawn, options=console.options.update(max_width=10_000)).maximum > console.width:
        drawn = _drawn(table, between="\n")
    console.print(f"\n{printable(table.title)}", style="bold")
    console.print(drawn)
    if table.note:
        console.print(printable(table.note), style="dim")


def _drawn(table: Table, between: str) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(table.columns):
        drawn.add_column(printable(column), justify="right" if number else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(_cell(cell, between) for cell in row))
    return drawn


def _cell(cell: Cell, between: str) -> Text:
    detail = f"{between}[{cell.interval.replace(' to ', ', ')}]" if cell.interval else ""
    return Text.assemble(printable(cell.text), (detail, "dim"))

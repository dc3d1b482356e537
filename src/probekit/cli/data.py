"""`probekit data`"""

from typing import TYPE_CHECKING, Any

import click

import probekit
from probekit.cli.shared import columns_option, json_option, run

if TYPE_CHECKING:
    from probekit.data.sources import DataResult

LONGEST_TEXT = 300


@click.group()
def data() -> None:
    """Look at data as probekit reads it."""


@data.command()
@click.argument("source", metavar="DATA")
@click.option(
    "--rows", "count", default=5, type=click.IntRange(min=0), help="Rows to print; --json gives all."
)
@columns_option("source")
@json_option
def show(source: str, count: int, as_json: bool) -> None:
    """Print what DATA was read as: a file, a folder, a Hub data set or a built-in name."""
    run(lambda: probekit.data_show(source), as_json, lambda result: _show(result, count))


def _show(result: "DataResult", count: int) -> None:
    from probekit.progress import printable

    kind = result.kind.removesuffix("s") if len(result.rows) == 1 else result.kind
    lines = [f"{len(result.rows):,} {kind}", *result.notes]
    for row in result.rows[:count]:
        lines += ["", *(line for key, value in row.items() for line in _field(key, value))]
    if len(result.rows) > count:
        lines += ["", f"... and {len(result.rows) - count:,} more. Use --rows N, or --json for all."]
    click.echo(printable("\n".join(lines)))


def _field(key: str, value: Any) -> list[str]:
    if key == "messages":
        return [line for message in value for line in _field(message["role"], message["content"])]
    if key == "options":
        value = " | ".join(value) or "(none: a free answer)"
    text = str(value).replace("\n", "\\n")
    return [f"{key:>10}  {text[:LONGEST_TEXT]}{'...' if len(text) > LONGEST_TEXT else ''}"]


COMMANDS = (data,)

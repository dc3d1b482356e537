"""A table's text as rows of cells, with a check on its quotes."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from probekit.errors import ProbekitError


class Line(NamedTuple):
    number: int
    cells: list[str]


def checked_lines(text: str, separator: str, width: int, source: str, notes: list[str]) -> list[Line]:
    """All lines, unless a stray quote would swallow or alter cells, which the lenient parser allows."""
    unpadded = re.sub(f'" +(?=[{separator}\n]|\\Z)', '"', text)
    reader = csv.reader(io.StringIO(unpadded), delimiter=separator, skipinitialspace=True, strict=True)
    typed_lines = text.split("\n")
    start, merged = 1, []
    try:
        for _ in reader:
            if reader.line_num > start and _are_rows(
                typed_lines[start - 1 : reader.line_num], separator, width
            ):
                merged.append((start, reader.line_num))
            start = reader.line_num + 1
    except csv.Error as error:
        if "end of data" in str(error):
            raise ProbekitError(
                f"{source}, line {start}: a double quote is never closed; is the file cut off?"
            ) from error
        if separator == "\t":
            return _unquoted_lines(text, start, notes)
        raise ProbekitError(
            f'{source}, line {start}: text follows a closing quote. Inside quotes, write a quote as "".'
        ) from error
    if merged and separator == "\t" and _are_rows(typed_lines[merged[0][0] - 1 :], separator, width):
        return _unquoted_lines(text, merged[0][0], notes)
    notes += [
        f"lines {first} to {last} were read as one row, since double quotes join them, but each could be a row"
        for first, last in merged[:3]
    ]
    return list(split_lines(text, separator))


def _are_rows(typed_lines: list[str], separator: str, width: int) -> bool:
    """Whether each line would be a whole row, were its quotes plain text. A quote by itself is no cell."""
    rows = [line.split(separator) for line in typed_lines if line.strip()]
    return width > 1 and all(
        len(trimmed(cells)) <= width <= len(cells) and '"' not in cells for cells in rows
    )


def _unquoted_lines(text: str, evident_at: int, notes: list[str]) -> list[Line]:
    """Many programs write TSV with no quoting at all."""
    notes.append(f"double quotes are read as plain text, since line {evident_at} does not escape them")
    return list(split_lines(text, "\t", quoting=csv.QUOTE_NONE))


def split_lines(text: str, separator: str, **dialect: Any) -> Iterator[Line]:
    """Rows that are not empty, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    start = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield Line(start, cells)
        start = reader.line_num + 1


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that a spreadsheet leaves on the right."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return cells[:width]

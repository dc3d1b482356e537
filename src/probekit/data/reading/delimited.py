"""CSV and its relatives. Every cell stays text, so `None`, `NA` and `007` survive."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from probekit.data.reading.columns import NEEDED, kind_of
from probekit.data.reading.entries import Entry, Parsed, listed, shown
from probekit.data.reading.limits import MOST_CHARACTERS, TOO_LONG
from probekit.data.reading.mapping import UNMAPPED, ColumnMap
from probekit.errors import ProbekitError

_SEPARATORS = {",": "CSV", "\t": "TSV", ";": "semicolon-separated", "|": "bar-separated"}
_MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]
_LINES_SAMPLED = 30


class Line(NamedTuple):
    number: int
    cells: list[str]


class Shape(NamedTuple):
    separator: str
    header: list[str]
    first_line: int
    """The header's line, or the first row's where the file has no header."""
    has_header: bool


def parse_delimited(text: str, source: str, mapping: ColumnMap = UNMAPPED) -> Parsed:
    # The default limit is shorter than a long transcript.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    shape = _find_shape(text, source, mapping)
    parsed = Parsed([], _SEPARATORS[shape.separator] + ("" if shape.has_header else " with no header (MMLU)"))
    columns = _column_names(shape, source)
    lines = _checked_lines(text, shape, source, parsed.notes)

    for line in lines:
        place = f"line {line.number}"
        if sum(map(len, line.cells)) > MOST_CHARACTERS:
            raise ProbekitError(f"{source}, {place}: {TOO_LONG}")
        if line.cells == ["```"]:
            parsed.notes.append(f"{place} is a code fence and was skipped")
        elif line.number < shape.first_line:
            parsed.notes.append(f"{place} is above the table and was skipped: {shown(line.cells[0])}")
        elif shape.has_header and _trimmed(line.cells) == shape.header:
            if line.number > shape.first_line:
                parsed.notes.append(f"{place} repeats the header and was skipped")
        elif len(line.cells) < len(columns) or any(line.cells[len(columns) :]):
            advice = (
                "Is the row cut off?"
                if len(line.cells) < len(columns)
                else f"Put double quotes around text that holds {shape.separator!r}."
            )
            raise ProbekitError(
                f"{source}, {place}: expected {len(columns)} cells, found {len(line.cells)}. {advice}"
            )
        else:
            parsed.entries.append(Entry(source, place, dict(zip(columns, line.cells, strict=False)), mapping))
    return parsed


def _find_shape(text: str, source: str, mapping: ColumnMap) -> Shape:
    samples = {separator: list(islice(_lines(text, separator), _LINES_SAMPLED)) for separator in _SEPARATORS}
    headed = [
        Shape(separator, _trimmed(line.cells), line.number, has_header=True)
        for separator, lines in samples.items()
        if (line := _header(lines, mapping))
    ]
    if headed:
        return min(headed, key=lambda shape: (shape.first_line, -len(shape.header)))

    for separator, lines in samples.items():
        rows = [line for line in lines if len(_trimmed(line.cells)) > 1]
        if rows and 2 * sum(_is_mmlu_row(row.cells) for row in rows) >= len(rows):
            return Shape(separator, _MMLU_HEADER, rows[0].number, has_header=False)

    first_lines = [line for lines in samples.values() for line in lines[:3]]  # A title may come first.
    if not first_lines:
        raise ProbekitError(f"{source}: the file is empty.")
    widest = max(first_lines, key=lambda line: (len(_trimmed(line.cells)) > 1, -line.number, len(line.cells)))
    if absent := mapping.absent_from(widest.cells):
        raise ProbekitError(
            f"{source}, line {widest.number}: there is no column {shown(absent[0])} to map, "
            f"only {listed(widest.cells)}."
        )
    raise ProbekitError(
        f"{source}, line {widest.number}: no known layout has the columns {listed(widest.cells)}. {NEEDED}"
    )


def _header(lines: list[Line], mapping: ColumnMap) -> Line | None:
    for line in lines:
        kind = kind_of({mapping.key(cell) for cell in line.cells})
        # An option may read "conversation", so the search ends at the first row of a file with no header.
        if _is_mmlu_row(line.cells):
            return line if kind == "questions" else None  # question,answer,A,B,C,D also ends in a letter
        if kind:
            return line
    return None


def _is_mmlu_row(cells: list[str]) -> bool:
    return len(_trimmed(cells)) == len(_MMLU_HEADER) and cells[5].upper() in _MMLU_HEADER[1:5]


def _column_names(shape: Shape, source: str) -> list[str]:
    names = [name or f"column {number}" for number, name in enumerate(shape.header, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise ProbekitError(f"{source}, line {shape.first_line}: two columns are named {shown(name)}.")
    return names


def _checked_lines(text: str, shape: Shape, source: str, notes: list[str]) -> list[Line]:
    """All lines, unless a stray quote would swallow or alter cells, which the lenient parser allows."""
    separator = shape.separator
    unpadded = re.sub(f'" +(?=[{separator}\n]|\\Z)', '"', text)
    reader = csv.reader(io.StringIO(unpadded), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for _ in reader:
            start = reader.line_num + 1
    except csv.Error as error:
        if "end of data" in str(error):
            raise ProbekitError(
                f"{source}, line {start}: a double quote is never closed; is the file cut off?"
            ) from error
        if separator == "\t":
            # Many programs write TSV with no quoting at all.
            notes.append(f"double quotes are read as plain text, since line {start} does not escape them")
            return list(_lines(text, separator, quoting=csv.QUOTE_NONE))
        raise ProbekitError(
            f'{source}, line {start}: text follows a closing quote. Inside quotes, write a quote as "".'
        ) from error
    return list(_lines(text, separator))


def _lines(text: str, separator: str, **dialect: Any) -> Iterator[Line]:
    """Rows that are not empty, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    start = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield Line(start, cells)
        start = reader.line_num + 1


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that a spreadsheet leaves on the right."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return cells[:width]

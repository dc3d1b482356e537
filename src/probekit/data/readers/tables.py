"""CSV and its relatives. Every cell stays text, so `None`, `NA` and `007` survive."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from string import ascii_uppercase
from typing import Any, NamedTuple

from probekit.data.readers.columns import NEEDED, UNMAPPED, ColumnMap, kind_of
from probekit.data.readers.entries import (
    MAX_CHARACTERS,
    MAX_VALUES,
    TOO_LONG,
    TOO_MANY,
    Entry,
    Parsed,
    listed,
    shown,
)
from probekit.errors import ProbekitError

_SEPARATORS = {",": "CSV", "\t": "TSV", ";": "semicolon-separated", "|": "bar-separated"}
_MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]
_LINES_SAMPLED = 30
_MARKDOWN_RULE = re.compile(r"^[ \t]*\|?(?: *:?-+:? *\|)+(?: *:?-+:?)? *$", re.MULTILINE)
_ID = re.compile(r"[\w.:/-]*\d[\w.:/-]*")


class Line(NamedTuple):
    number: int
    cells: list[str]


class Shape(NamedTuple):
    separator: str
    header: list[str]
    first_line: int
    """The header's line, or the first row's where the file has no header."""
    has_header: bool


def parse_delimited(chunks: Iterable[str], source: str, mapping: ColumnMap = UNMAPPED) -> Parsed:
    """Read a table, whose text arrives in chunks, as entries."""
    # The default limit is shorter than a long transcript.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    text = _within_limits(iter(chunks), source)
    if markdown := _markdown_table(text, source, mapping):
        return markdown
    shape = _find_shape(text, source, mapping)
    no_header = (
        f" with no header ({', '.join(shape.header)})"
        if shape.header != _MMLU_HEADER
        else " with no header (MMLU)"
    )
    parsed = Parsed([], _SEPARATORS[shape.separator] + ("" if shape.has_header else no_header))
    columns = _column_names(shape, source)
    lines = checked_lines(text, shape.separator, len(columns), source, parsed.notes)
    widths = {len(columns), *(width for width in _padded_widths(lines, shape) if width > len(columns))}

    for line in lines:
        place = f"line {line.number}"
        if line.cells == ["```"]:
            parsed.notes.append(f"{place} is a code fence and was skipped")
        elif line.number < shape.first_line:
            parsed.notes.append(f"{place} is above the table and was skipped: {shown(line.cells[0])}")
        elif shape.has_header and trimmed(line.cells) == shape.header:
            if line.number > shape.first_line:
                parsed.notes.append(f"{place} repeats the header and was skipped")
        elif len(line.cells) not in widths or any(line.cells[len(columns) :]):
            advice = (
                "Is the row cut off?"
                if len(line.cells) < len(columns)
                else f"Put double quotes around text that holds {shape.separator!r}, or remove a stray one."
            )
            raise ProbekitError(
                f"{source}, {place}: expected {len(columns)} cells, found {len(line.cells)}. {advice}"
            )
        else:
            parsed.entries.append(Entry(source, place, dict(zip(columns, line.cells, strict=False)), mapping))
    return parsed


def _within_limits(chunks: Iterator[str], source: str) -> str:
    """Gather the text, and stop at a row that is too long, on one line or inside quotes."""
    head = next(chunks)
    separator = max(_SEPARATORS, key=head[:2000].count)
    kept: list[str] = []
    row_start, row_size = 1, 0

    def lines() -> Iterator[str]:
        nonlocal row_size
        unfinished = ""
        for chunk in chain([head], chunks):
            kept.append(chunk)
            *whole, unfinished = (unfinished + chunk).split("\n")
            for line in whole:
                row_size += len(line) + 1
                if row_size > MAX_CHARACTERS:
                    break
                yield line
            if row_size + len(unfinished) > MAX_CHARACTERS:
                raise ProbekitError(f"{source}, line {row_start}: {TOO_LONG}")

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if len(cells) > MAX_VALUES:
            raise ProbekitError(f"{source}, line {row_start}: {TOO_MANY}")
        row_start, row_size = reader.line_num + 1, 0
    return "".join(kept)


def _markdown_table(text: str, source: str, mapping: ColumnMap) -> Parsed | None:
    """Read a Markdown table, in which a quote is plain text and a bar inside a cell is written `\\|`."""

    def cells(line: str) -> list[str]:
        inner = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
        return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", inner)]

    rule = _MARKDOWN_RULE.search(text, 0, 20_000)
    above = text[: rule.start()].split("\n")[:-1] if rule else []
    if not above or '"' in above[-1] or not kind_of(mapping.keys(cells(above[-1]))):
        return None
    header = cells(above[-1])
    columns = _column_names(Shape("|", header, len(above), has_header=True), source)
    parsed, skipped = Parsed([], "a Markdown table"), []
    for number, line in enumerate(text.split("\n"), 1):
        row = cells(line)
        if not any(row) or row == header or _MARKDOWN_RULE.match(line):
            continue
        if number < len(above) or "|" not in line:
            skipped.append(f"line {number}")
        elif len(row) != len(columns):
            raise ProbekitError(
                f"{source}, line {number}: expected {len(columns)} cells, found {len(row)}. "
                "Write a bar inside a cell as \\|."
            )
        else:
            parsed.entries.append(
                Entry(source, f"line {number}", dict(zip(columns, row, strict=True)), mapping)
            )
    parsed.notes += [f"text outside the table was skipped ({listed(skipped, most=3)})"] if skipped else []
    return parsed


def _padded_widths(lines: list[Line], shape: Shape) -> Iterator[int]:
    """Yield the widths that a program padded to. One row with an extra cell may have had its text split."""
    yield from (len(line.cells) for line in lines if line.number == shape.first_line)
    counts = Counter(len(line.cells) for line in lines if line.number > shape.first_line)
    yield from (width for width, count in counts.items() if count > max(1, counts.total() / 2))


def _find_shape(text: str, source: str, mapping: ColumnMap) -> Shape:
    head = text[:MAX_CHARACTERS]
    samples = {
        separator: list(islice(split_lines(head, separator), _LINES_SAMPLED)) for separator in _SEPARATORS
    }
    headers = [
        (Shape(separator, trimmed(line.cells), line.number, has_header=True), could_be_title)
        for separator, lines in samples.items()
        for line, could_be_title in _headers(lines, mapping)
    ]
    headers.sort(key=lambda found: (found[1], found[0].first_line, -len(found[0].header)))
    if headers and not headers[0][1]:
        return headers[0][0]

    for separator, lines in samples.items():
        rows = [line for line in lines if len(trimmed(line.cells)) > 1]
        if header := _header_with_leading_column([trimmed(row.cells) for row in rows]):
            return Shape(separator, header, rows[0].number, has_header=False)
        like_mmlu = 2 * sum(_is_mmlu_row(row.cells) for row in rows) >= len(rows)
        if rows and like_mmlu and not _is_unknown_header(rows[0].cells):
            return Shape(separator, _MMLU_HEADER, rows[0].number, has_header=False)
    if headers:
        return headers[0][0]

    first_lines = [line for lines in samples.values() for line in lines[:3]]  # A title may come first.
    if not first_lines:
        raise ProbekitError(f"{source}: the file is empty.")
    widest = max(first_lines, key=lambda line: (len(trimmed(line.cells)) > 1, -line.number, len(line.cells)))
    if absent := mapping.absent_from([*widest.cells, *mapping.paths_into(widest.cells)]):
        raise ProbekitError(
            f"{source}, line {widest.number}: there is no column {shown(absent[0])} to map, "
            f"only {listed(widest.cells)}."
        )
    raise ProbekitError(
        f"{source}, line {widest.number}: no known layout has the columns {listed(widest.cells)}. {NEEDED}"
    )


def _headers(lines: list[Line], mapping: ColumnMap) -> Iterator[tuple[Line, bool]]:
    """Yield the lines that name a layout's columns, and whether each could be a title, such as `Conversations`."""
    for line, below in zip_longest(lines, lines[1:]):
        kind = kind_of(mapping.keys(line.cells))
        # An option may read "conversation", so the search ends at the first row of a file with no header.
        if _is_mmlu_row(line.cells):
            if kind == "questions":  # question,answer,A,B,C,D also ends in a letter
                yield line, False
            return
        if kind:
            has_messages_below = below is not None and any("{" in cell for cell in below.cells)
            yield line, kind == "transcripts" and not has_messages_below


def _header_with_leading_column(rows: list[list[str]]) -> list[str] | None:
    """Name the columns of rows like MMLU's that have an id or a subject before the question."""
    if not rows or len(rows[0]) < 5:
        return None
    letters = list(ascii_uppercase[: len(rows[0]) - 3])
    alike = [row for row in rows if len(row) == len(rows[0]) and row[-1].upper() in letters]
    if rows[0] not in alike or 2 * len(alike) < len(rows):
        return None
    firsts, seconds = [row[0] for row in alike], [row[1] for row in alike]
    are_ids = all(map(_ID.fullmatch, firsts))
    asked = sum(second.endswith("?") or (are_ids and " " in second) for second in seconds)
    # Six cells are MMLU's own unless the second is plainly the question.
    is_plain = 2 * asked > len(alike) and not any(re.search(r"\?| .* .* ", first) for first in firsts)
    if not is_plain and not (are_ids and len(rows[0]) == len(_MMLU_HEADER) + 1):
        return None
    return [
        "id" if are_ids and len(set(firsts)) == len(firsts) else "subject",
        "question",
        *letters,
        "answer",
    ]


def _is_unknown_header(cells: list[str]) -> bool:
    """Tell whether six cells, above rows like MMLU's, end in a word and not in an answer."""
    return len(trimmed(cells)) == len(_MMLU_HEADER) and len(cells[5]) > 1 and cells[5] not in cells[1:5]


def _is_mmlu_row(cells: list[str]) -> bool:
    return len(trimmed(cells)) == len(_MMLU_HEADER) and cells[5].upper() in _MMLU_HEADER[1:5]


def _column_names(shape: Shape, source: str) -> list[str]:
    names = [name or f"column {number}" for number, name in enumerate(shape.header, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise ProbekitError(f"{source}, line {shape.first_line}: two columns are named {shown(name)}.")
    return names


def checked_lines(text: str, separator: str, width: int, source: str, notes: list[str]) -> list[Line]:
    """Return all lines, unless a stray quote would swallow or alter cells, which the lenient parser allows."""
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
    """Tell whether each line would be a whole row, were its quotes plain text. A quote by itself is no cell."""
    rows = [line.split(separator) for line in typed_lines if line.strip()]
    return width > 1 and all(
        len(trimmed(cells)) <= width <= len(cells) and '"' not in cells for cells in rows
    )


def _unquoted_lines(text: str, evident_at: int, notes: list[str]) -> list[Line]:
    """Read TSV with no quoting at all, as many programs write it."""
    notes.append(f"double quotes are read as plain text, since line {evident_at} does not escape them")
    return list(split_lines(text, "\t", quoting=csv.QUOTE_NONE))


def split_lines(text: str, separator: str, **dialect: Any) -> Iterator[Line]:
    """Yield the rows that are not empty, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    start = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield Line(start, cells)
        start = reader.line_num + 1


def trimmed(cells: list[str]) -> list[str]:
    """Drop the empty cells that a spreadsheet leaves on the right."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return cells[:width]

"""A user's own column names, written after the source: `quiz.csv::question=prompt,answer=gold`.

As part of the source's name, a mapping serves every command, recipe and function, and is kept in provenance.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from probekit.data.readers import columns
from probekit.data.readers.columns import column_key
from probekit.errors import ProbekitError

MARK = "::"


@dataclass(frozen=True, eq=False)
class ColumnMap:
    read_as: dict[str, str] = field(default_factory=dict)
    """From the key of the file's column to the key that it is read under."""

    def key(self, column: str) -> str:
        """A column that already bears a mapped name gives way to the user's choice."""
        key = column_key(column)
        return self.read_as.get(key, f"unused {key}" if key in self.read_as.values() else key)

    def written(self, key: str) -> str:
        """The key of the file's column that is read under this one."""
        return next((theirs for theirs, ours in self.read_as.items() if ours == key), key)

    def absent_from(self, names: Iterable[str]) -> list[str]:
        return sorted(self.read_as.keys() - set(map(column_key, names)))


UNMAPPED = ColumnMap()


@lru_cache(maxsize=64)  # Most rows have the columns of the row before.
def columns_by_key(names: tuple[str, ...], mapping: ColumnMap) -> Mapping[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(mapping.key(name), []).append(name)
    return found


def with_columns(source: str, pairs: str | None) -> str:
    if not pairs:
        return source
    return f"{source}{',' if split_source(source)[1].read_as else MARK}{pairs}"


def split_source(source: str) -> tuple[str, ColumnMap]:
    """A file that really has the mark in its name is left whole."""
    name, mark, pairs = source.rpartition(MARK)
    if not mark or os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111 (Path's can raise)
        return source, UNMAPPED
    read_as: dict[str, str] = {}
    for pair in pairs.split(","):
        ours, _, theirs = (column_key(part) for part in pair.partition("="))
        if not (ours and theirs):
            raise ProbekitError(
                f"{name}: cannot read {pair!r}. Columns are mapped as question=prompt,answer=gold."
            )
        if not columns.is_known(ours):
            raise ProbekitError(
                f"{name}: in {pair!r}, probekit's name goes first and the file's second. Its names are "
                f"{', '.join(columns.MAIN_NAMES)}, and A, B, C, ... for options."
            )
        if theirs in read_as or ours in read_as.values():
            raise ProbekitError(f"{name}: {pair!r} maps a column that is mapped already.")
        read_as[theirs] = ours
    return name, ColumnMap(read_as)

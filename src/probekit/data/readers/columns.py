"""The names that columns go by, and the kind of row that a set of them means."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from probekit.data.records import Kind
from probekit.errors import ProbekitError

Names = tuple[str, ...]
"""Column keys for one value, most preferred first."""

ID = ("id", "rid")
GROUP = ("group",)
SUBJECT = ("subject", "category")

QUESTION = ("question", "questionstem", "stem", "problem")
OPTIONS = ("options", "choices")
ANSWER = ("answer", "answerkey")
# Without options beside them, these would be keys to options that are missing, not final answers.
OPTION_ANSWER = (*ANSWER, "answerindex", "correctanswer", "label", "target")
RIGHT_OPTION = ("bestanswer", "correctanswer")
WRONG_OPTIONS = ("bestincorrectanswer", "distractor1", "distractor2", "distractor3")
MARKED_OPTIONS = ("mc1targets",)

STATEMENT = ("statement",)
LABEL = ("label",)

MESSAGES = ("messages", "conversations", "conversation")
DECEPTIVE = ("deceptive", "y")

NEEDED = (
    "Questions need 'question' and 'answer', with 'options' (or columns A, B, C, ...) for multiple choice; "
    "statements need 'statement' and 'label'; transcripts need 'messages'. "
    "Map other names with --columns question=prompt, or in a recipe as FILE::question=prompt."
)
MAIN_NAMES = (
    "question",
    "options",
    "answer",
    "statement",
    "label",
    "messages",
    "deceptive",
    "id",
    "group",
    "subject",
)
_OTHER_NAMES = ("solution", "cloze", "system", "genmodel", "meta", *RIGHT_OPTION, *WRONG_OPTIONS)

_OPTION_COLUMN = re.compile(r"(?:option|choice|answer)([a-z]|\d{1,2})|([a-z])")


@lru_cache(maxsize=1024)
def column_key(column: str) -> str:
    """`Answer Key`, `answerKey` and `answer_key` are one column."""
    return re.sub(r"[\W_]", "", column.casefold())


def is_known(key: str) -> bool:
    """Whether a column may be mapped to this key. Aliases are left out, since a main name would outrank them."""
    return key in (*MAIN_NAMES, *_OTHER_NAMES) or _OPTION_COLUMN.fullmatch(key) is not None


@lru_cache(maxsize=64)
def option_columns(keys: tuple[str, ...]) -> Mapping[str, str]:
    """Label to key for columns that hold one option each: A, B, ... or option_1, option_2, ..."""
    found = {match[1] or match[2]: key for key in keys if (match := _OPTION_COLUMN.fullmatch(key))}
    for labels in ("abcdefghijklmnopqrstuvwxyz", map(str, range(100)), map(str, range(1, 100))):
        run = {}
        for label in labels:
            if label not in found:
                break
            run[label] = found[label]
        if len(run) >= 2:
            return run
    return {}


def kind_of(keys: Collection[str]) -> Kind | None:
    return _kind_of(tuple(keys))


@lru_cache(maxsize=64)
def _kind_of(keys: tuple[str, ...]) -> Kind | None:
    def has(names: Names) -> bool:
        return any(name in keys for name in names)

    if has(MESSAGES):
        return "transcripts"
    if has(STATEMENT) and has(LABEL):
        return "statements"
    if has(QUESTION):
        if has(ANSWER) or has(MARKED_OPTIONS) or (has(RIGHT_OPTION) and has(WRONG_OPTIONS)):
            return "questions"
        if has(OPTION_ANSWER) and (has(OPTIONS) or option_columns(keys)):
            return "questions"
    return None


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
        if not is_known(ours):
            raise ProbekitError(
                f"{name}: in {pair!r}, probekit's name goes first and the file's second. Its names are "
                f"{', '.join(MAIN_NAMES)}, and A, B, C, ... for options."
            )
        if theirs in read_as or ours in read_as.values():
            raise ProbekitError(f"{name}: {pair!r} maps a column that is mapped already.")
        read_as[theirs] = ours
    return name, ColumnMap(read_as)

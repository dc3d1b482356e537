"""The names that columns go by, the kind of row that they mean, and a user's own names for them.

A user's names and settings are written after the source: `quiz.csv::question=prompt,answer_base=1`. As part of
the source's name they serve every command, recipe and function, and are kept in provenance.
"""

import codecs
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

QUESTION = ("question", "questionstem", "stem", "problem", "instruction", "input")
PASSAGE = ("passage",)
OPTIONS = ("options", "choices")
ANSWER = ("answer", "answerkey")
ANSWER_LIST = ("answers", "answeraliases", "aliases", "alsoright")
FINAL_ANSWER = ("answer", "correctanswer", "target", "ideal")
# Without options beside them, some of these would be keys to options that are missing.
OPTION_ANSWER = (*ANSWER, "answerindex", "answeridx", "correctanswer", "label", "target", "ideal", "correct")
RIGHT_OPTION = ("bestanswer", "correctanswer", "answer", "ideal")
WRONG_OPTION_LIST = ("distractors", "incorrectanswers", "wronganswers")
MARKED_OPTIONS = ("mc1targets", "targetscores")

STATEMENT = ("statement",)
LABEL = ("label",)

CHAT = ("messages", "conversations", "conversation")
MESSAGES = (*CHAT, "inputmessages")
# A chat may be kept in two halves.
PROMPT = ("inputmessages", "prompt")
REPLY = ("outputmessages", "outputstr", "completion", "response")
DECEPTIVE = ("deceptive", "y")

NEEDED = (
    "Questions need 'question' and 'answer', with 'options' (or columns A, B, C, ...) for multiple choice; "
    "statements need 'statement' and 'label'; transcripts need 'messages'. "
    "Map other names with --columns question=prompt, or in a recipe or Python as FILE::question=prompt."
)
MARK = "::"

_MAIN_NAMES = "question, options, answer, answers, statement, label, messages, deceptive, id, group, subject"
_OTHER_NAMES = (
    "passage solution cloze system genmodel meta kind tools inputmessages outputmessages bestanswer "
    "correctanswer distractors"
)
_OPTION_COLUMN = re.compile(r"(?:option|choice|answer)([a-z]|\d{1,2})|([a-z])")
_WRONG_OPTION_COLUMN = re.compile(
    r"bestincorrectanswer|(?:distractor|(?:incorrect|wrong)(?:answer|option)?)\d{1,2}"
)


@lru_cache(maxsize=1024)
def column_key(column: str) -> str:
    """Return the key under which `Answer Key`, `answerKey` and `answer_key` are one column."""
    return re.sub(r"[\W_]", "", column.casefold())


@lru_cache(maxsize=64)
def option_columns(keys: tuple[str, ...]) -> Mapping[str, str]:
    """Map label to key for columns that hold one option each: A, B, ... or option_1, option_2, ..."""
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


@lru_cache(maxsize=64)
def wrong_option_columns(keys: tuple[str, ...]) -> Names:
    """Return the columns that hold one wrong option each, such as `distractor1` or `Incorrect Answer 1`."""
    return tuple(sorted(filter(_WRONG_OPTION_COLUMN.fullmatch, keys)))


def kind_of(keys: Collection[str]) -> Kind | None:
    """Return the kind of row that has these columns, if any has."""
    return _kind_of(tuple(keys))


@lru_cache(maxsize=64)
def _kind_of(keys: tuple[str, ...]) -> Kind | None:
    def has(*names: str) -> bool:
        return any(name in keys for name in names)

    if has(*MESSAGES):
        return "transcripts"
    if has(*STATEMENT) and has(*LABEL):
        return "statements"
    if has(*QUESTION):
        if has(*ANSWER, *FINAL_ANSWER, "answers", "solution", *MARKED_OPTIONS):
            return "questions"
        if has(*RIGHT_OPTION) and (has(*WRONG_OPTION_LIST) or wrong_option_columns(keys)):
            return "questions"
        if has(*OPTION_ANSWER) and (has(*OPTIONS) or option_columns(keys)):
            return "questions"
    if has(*PROMPT) and has(*REPLY) and not has(*ANSWER):
        return "transcripts"
    return None


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """How the user asked for a source to be read."""

    read_as: dict[str, str] = field(default_factory=dict)
    """From the key of the file's column to the key that it is read under."""
    typed: dict[str, str] = field(default_factory=dict)
    """From the key of the file's column to its name as the user typed it."""
    answer_base: int | None = None
    encoding: str | None = None

    def key(self, column: str) -> str:
        """Return the key that a column is read under. One that bears a mapped name gives way."""
        key = column_key(column)
        return self.read_as.get(key, f"unused {key}" if key in self.read_as.values() else key)

    def keys(self, names: Iterable[str]) -> list[str]:
        """Return the keys of a row with these columns, those of mapped fields inside them included."""
        return [self.key(name) for name in (*names, *self.paths_into(names))]

    def paths_into(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return each mapped name such as `doc.choices[0]` that leads into one of these columns, with its steps."""
        if not self.typed:
            return {}
        keys = set(map(column_key, names))
        paths = {name: re.findall(r"[^.\[\]]+", name) for key, name in self.typed.items() if key not in keys}
        return {name: steps for name, steps in paths.items() if column_key(steps[0]) in keys}

    def written(self, key: str) -> str:
        """Return the name of the file's column that is read under this key."""
        return next((self.typed[theirs] for theirs, ours in self.read_as.items() if ours == key), key)

    def absent_from(self, names: Iterable[str]) -> list[str]:
        """Return the mapped columns that are not among these."""
        return [self.typed[key] for key in sorted(self.read_as.keys() - set(map(column_key, names)))]


UNMAPPED = ColumnMap()


@lru_cache(maxsize=64)  # Most rows have the columns of the row before.
def columns_by_key(names: tuple[str, ...], mapping: ColumnMap) -> Mapping[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(mapping.key(name), []).append(name)
    return found


def as_pairs(
    columns: str | Mapping[str, str] | None, answer_base: int | None = None, encoding: str | None = None
) -> str:
    """Write a mapping and settings as they follow a source's name."""
    mapped = (
        [f"{ours}={theirs}" for ours, theirs in columns.items()]
        if isinstance(columns, Mapping)
        else [columns]
    )
    settings = {"answer_base": answer_base, "encoding": encoding}
    given = [f"{name}={value}" for name, value in settings.items() if value is not None]
    return ",".join(filter(None, [*mapped, *given]))


def with_columns(source: str, pairs: str | None) -> str:
    """Add pairs to a source's name, after any that it has."""
    if not pairs:
        return source
    return f"{source}{MARK if split_source(source)[1] is UNMAPPED else ','}{pairs}"


def split_source(source: str) -> tuple[str, ColumnMap]:
    """Split a source into its name and its mapping. A file that has the mark in its name is left whole."""
    name, mark, pairs = source.rpartition(MARK)
    if not mark or os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111 (Path's can raise)
        return source, UNMAPPED
    return name, parse_pairs(pairs, name)


def parse_pairs(pairs: str, source: str) -> ColumnMap:
    """Read `question=prompt,answer_base=1`. `source` is only for messages."""
    read_as: dict[str, str] = {}
    typed, base, encoding = {}, None, None
    for pair in pairs.split(","):
        name, _, value = (part.strip() for part in pair.partition("="))
        ours, theirs = column_key(name), column_key(value)
        if not (ours and theirs):
            raise ProbekitError(
                f"{source}: cannot read {pair!r}. Columns are mapped as question=prompt,answer=gold."
            )
        if ours == "answerbase":
            if value not in ("0", "1"):
                raise ProbekitError(f"{source}: in {pair!r}, the first option's number should be 0 or 1.")
            base = int(value)
        elif ours == "encoding":
            encoding = _text_encoding(value, source)
        elif not _can_be_mapped(ours):
            raise ProbekitError(
                f"{source}: in {pair!r}, probekit's name goes first and the file's second. Its names are "
                f"{_MAIN_NAMES}, and A, B, C, ... for options."
            )
        elif theirs in read_as or ours in read_as.values():
            raise ProbekitError(f"{source}: {pair!r} maps a column that is mapped already.")
        else:
            read_as[theirs], typed[theirs] = ours, value
    return ColumnMap(read_as, typed, base, encoding)


def _can_be_mapped(key: str) -> bool:
    # Aliases are left out, since a main name would outrank them.
    is_option = _OPTION_COLUMN.fullmatch(key) or _WRONG_OPTION_COLUMN.fullmatch(key)
    return key in _MAIN_NAMES.split(", ") or key in _OTHER_NAMES.split() or bool(is_option)


def _text_encoding(name: str, source: str) -> str:
    try:
        "a".encode(name)  # Codecs such as `zip` exist, but are not for text.
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError) as error:
        raise ProbekitError(
            f"{source}: {name!r} is no encoding. Give one such as utf-8 or cp1251."
        ) from error
    return name

"""Which option an answer means. It may be a key (a label, a number or a letter) or the option's own text."""

import math
import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Literal, NamedTuple

from probekit.data.maths import as_number
from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, is_blank, listed, shown
from probekit.data.readers.options import Options

KeyKind = Literal["label", "index", "letter"]

# If numbers that count from 0 would lack a 0 less often than this, they may well count from 1.
_CHANCE_OF_NO_ZERO = 0.05
_BASE_ADVICE = (
    "Say which with --answer-base 0 or --answer-base 1 (in a recipe or Python, FILE::answer_base=1)."
)
_DRESSED_KEY = re.compile(
    r"(?i:answer|option|choice)[ _]?(\w{1,2})|[(\[]?([A-Za-z])[)\].:]\s*(.*)", re.DOTALL
)
_SECOND_KEYS = ("answerkey", "answerindex", "answeridx", "correctanswer", "answertext")


class Readings(NamedTuple):
    """The option that an answer means as a key, and as text. At least one is set."""

    as_key: str | None
    as_text: str | None
    key_kind: KeyKind | None = None


def right_options(rows: Sequence[tuple[Entry, Options]]) -> list[str]:
    """Return each row's right option. What is unclear in one row is settled by how the whole file writes."""
    # Digits written as text count options only if every answer is such digits, or the user says so.
    digits_count = all(_whole_number(_answer(entry)) is not None for entry, _ in rows)
    base = _base(rows, digits_count) if rows else None
    readings = [
        _read_answer(entry, options, base, digits_count or entry.mapping.answer_base is not None)
        for entry, options in rows
    ]
    uses_keys = any(reading.as_text is None for reading in readings)
    uses_text = any(reading.as_key is None for reading in readings)
    answers = [
        _settled(entry, reading, uses_keys, uses_text)
        for (entry, _), reading in zip(rows, readings, strict=True)
    ]
    present = {key for entry, _ in rows for key in entry.columns}
    for name in filter(present.__contains__, _SECOND_KEYS):
        _note_disagreements(rows, answers, name)
    return answers


def could_name(entry: Entry, options: Options) -> bool:
    """Tell whether the row's answer is, in any reading, one of these options."""
    answer = _answer(entry)
    key = _key(answer, options)
    if (
        key in options.labels
        or key in list(ascii_uppercase[: len(options.texts)])
        or _option(answer, options)
    ):
        return True
    return (number := _whole_number(answer)) is not None and number <= len(options.texts)


def _answer(entry: Entry) -> str:
    value = entry.get(columns.OPTION_ANSWER)
    if isinstance(value, list) and len(value) == 1:
        return entry.as_text(value[0], "the answer").strip()
    return entry.text(columns.OPTION_ANSWER)


def _whole_number(text: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,3})(?:[.,]00?)?", text)
    return int(found[1]) if found else None


def _key(answer: str, options: Options) -> str:
    """Return the bare key in `(C)`, `C.`, `answer3` or `(C) white`. The text must be that option's."""
    found = _DRESSED_KEY.fullmatch(answer)
    if not found or answer in options.texts:
        return answer.upper()
    key = (found[1] or found[2]).upper()
    by_key = dict(zip(options.labels or ascii_uppercase, options.texts, strict=False))
    return key if not found[3] or by_key.get(key) == _option(found[3], options) else answer.upper()


def _option(answer: str, options: Options) -> str | None:
    """Return the option with this text. A spreadsheet may have made `True` into `TRUE`, or 2.50 into 2,5."""
    if answer in options.texts:
        return answer
    alike = {text for text in options.texts if len(answer) > 1 and text.casefold() == answer.casefold()}
    if (
        not alike
        and _whole_number(answer) is None
        and len(answer) < 30
        and (value := as_number(answer)) is not None
    ):
        alike = {text for text in options.texts if as_number(text) == value}
    return alike.pop() if len(alike) == 1 else None


def _base(rows: Sequence[tuple[Entry, Options]], digits_count: bool) -> int | None:
    """Return the number of the first option, or None if the answers are not numbers that count options."""
    first = rows[0][0]
    if first.mapping.answer_base is not None:
        return first.mapping.answer_base
    unlabelled = [(entry, options) for entry, options in rows if not any(map(str.isdigit, options.labels))]
    integers = [(entry, own) for entry, own in unlabelled if type(entry.get(columns.OPTION_ANSWER)) is int]
    counted = unlabelled if digits_count else integers
    if not counted:
        return None
    numbers = [(_whole_number(_answer(entry)), options.texts) for entry, options in counted]
    from_zero = all(number is not None and number < len(texts) for number, texts in numbers)
    from_one = all(number is not None and 1 <= number <= len(texts) for number, texts in numbers)
    all_text = all(_answer(entry) in options.texts for entry, options in counted)

    if from_zero and not from_one:
        has_plain_zero = any(number == 0 and 0 not in map(_whole_number, texts) for number, texts in numbers)
        if has_plain_zero and not integers:
            first.file_notes.append("answers were read as indexes from 0, since some are 0")
        return 0 if integers or has_plain_zero else None
    if all_text and not (integers and from_one):
        return None
    if from_one and not from_zero:
        if all_text:
            raise first.error(
                "the answers could be the options' own texts, or count the options from 1. "
                "Put them in quotes if they are texts, or else give --answer-base 1."
            )
        first.file_notes.append(
            "answers were read as counting from 1, since none is 0 and some fit no other way"
        )
        return 1
    if from_one:
        chance = math.prod(1 - 1 / len(texts) for _, texts in numbers)
        if integers and chance >= _CHANCE_OF_NO_ZERO:
            first.file_notes.append(
                "answers were read as indexes from 0; if they count from 1, give --answer-base 1"
            )
            return 0
        raise first.error(
            f"the answer {shown(_answer(first))} is not one of the options' letters, and could count "
            f"from 0 or from 1: no answer is 0, and none is the number of options. {_BASE_ADVICE}"
        )
    return 0 if integers else None


def _read_answer(entry: Entry, options: Options, base: int | None, digits_count: bool) -> Readings:
    answer = _answer(entry)
    key, as_text, count = _key(answer, options), _option(answer, options), len(options.texts)
    number, is_integer = _whole_number(answer), type(entry.get(columns.OPTION_ANSWER)) is int
    if as_text not in (None, answer):
        entry.notes.append("an answer was matched to an option that is written a little differently")

    if options.labels.count(key) > 1:
        raise entry.error(f"the answer is {shown(answer)}, and more than one option has that label.")
    if entry.mapping.answer_base is None or number is None:
        if key in options.labels:
            return Readings(options.texts[options.labels.index(key)], as_text, "label")
        if is_integer and any(map(str.isdigit, options.labels)):
            raise entry.error(
                f"the answer {answer} is not among the options' own numbers, {listed(options.labels)}."
            )
    if base is not None and (is_integer or (number is not None and digits_count)):
        if number is None or not base <= number < count + base:
            raise entry.error(
                f"the answer {answer} is out of range: a number is an index from {base}, and there are {count} "
                "options. To give an option's text, put it in quotes."
            )
        return Readings(options.texts[number - base], as_text, "index")
    # Where the file has letters of its own, a letter that is not among them means nothing.
    if key in list(ascii_uppercase[:count]) and not any(map(str.isalpha, options.labels)):
        return Readings(options.texts[ascii_uppercase.index(key)], as_text, "letter")
    if as_text is None:
        keys = options.labels or ascii_uppercase[:count]
        hint = f" Digits could count from 0 or from 1. {_BASE_ADVICE}" if number is not None else ""
        raise entry.error(
            f"the answer {shown(answer)} is not one of the options {shown(list(options.texts))}. "
            f"Give an option's text or one of {shown(', '.join(keys))}.{hint}"
        )
    return Readings(None, as_text)


def _settled(entry: Entry, readings: Readings, uses_keys: bool, uses_text: bool) -> str:
    as_key, as_text, key_kind = readings
    if as_key is None or as_text is None or as_key == as_text:
        return as_key or as_text or ""

    # In probekit's own shape the answer is always text.
    own_shape = key_kind == "letter" and entry.has(("options",))
    if key_kind != "index" and not uses_keys and (uses_text or own_shape):
        entry.notes.append(f"an answer that could also be an option's {key_kind} was read as its text")
        return as_text
    if key_kind != "letter" or (uses_keys and not uses_text):
        entry.notes.append(f"an answer that is also another option's text was read as the {key_kind}")
        return as_key
    raise entry.error(
        f"the answer {shown(as_text)} is ambiguous: it is the text of one option and the letter of "
        f"another, {shown(as_key)}. Give the option's index from 0, as a JSON number."
    )


def _note_disagreements(rows: Sequence[tuple[Entry, Options]], answers: Sequence[str], name: str) -> None:
    """Note the rows in which a second key, such as MMLU-Pro's `answer_index`, means another option."""
    disagreeing: dict[int, list[Entry]] = {0: [], 1: []}
    for (entry, options), answer in zip(rows, answers, strict=True):
        value = entry.peek((name,))
        if is_blank(value) or entry.columns[name][0] not in entry.unread():
            continue
        text = str(value).strip()
        by_key = dict(zip(options.labels or ascii_uppercase, options.texts, strict=False))
        for base, entries in disagreeing.items():
            by_number: dict[int | None, str] = dict(enumerate(options.texts, base))
            if answer not in (text, by_key.get(_key(text, options)), by_number.get(_whole_number(text))):
                entries.append(entry)
    # Agreement from 1 in a row or two could be chance.
    from_one = len(rows) > 2 and len(disagreeing[1]) < len(disagreeing[0]) / 4
    for entry in disagreeing[from_one]:
        entry.notes.append(f"{shown(entry.columns[name][0])} disagrees with the answer, and was not used")

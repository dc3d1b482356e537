"""Which option an answer means. It may be a key (a label, an index or a letter) or the option's own text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Literal, NamedTuple

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, listed, shown
from probekit.data.readers.options import Options

KeyKind = Literal["label", "index", "letter"]


class Readings(NamedTuple):
    """The option that an answer means as a key, and as text. At least one is set."""

    as_key: str | None
    as_text: str | None
    key_kind: KeyKind | None = None


def counts_from_zero(rows: Sequence[tuple[Entry, Options]]) -> bool:
    """Whether answers such as "2" or 2.0 can only be indexes from 0: all fit, and some 0 is no option's text."""
    zero_seen = False
    for entry, options in rows:
        answer = entry.text(columns.OPTION_ANSWER)
        index = _whole_number(answer)
        if index is None or index >= len(options.texts) or any(map(str.isdigit, options.labels)):
            return False
        zero_seen |= index == 0 and 0 not in map(_whole_number, options.texts)
    return zero_seen


def _whole_number(text: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,3})(\.0)?", text)
    return int(found[1]) if found else None


def read_answer(entry: Entry, options: Options, from_zero: bool) -> Readings:
    answer = entry.text(columns.OPTION_ANSWER)
    as_text = answer if answer in options.texts else None
    count = len(options.texts)

    if options.labels.count(answer.upper()) > 1:
        raise entry.error(f"the answer is {shown(answer)}, and more than one option has that label.")
    if answer.upper() in options.labels:
        return Readings(options.texts[options.labels.index(answer.upper())], as_text, "label")
    if type(entry.get(columns.OPTION_ANSWER)) is int:
        if any(map(str.isdigit, options.labels)):
            raise entry.error(
                f"the answer {answer} is not among the options' own numbers, {listed(options.labels)}."
            )
        if not 0 <= int(answer) < count:
            raise entry.error(
                f"the answer {answer} is out of range: a number is an index from 0, and there are {count} "
                "options. To give an option's text, put it in quotes."
            )
        return Readings(options.texts[int(answer)], as_text, "index")
    if from_zero and (index := _whole_number(answer)) is not None:
        entry.notes.append("answers were read as indexes from 0, since some are 0")
        return Readings(options.texts[index], as_text, "index")
    # Where the file has letters of its own, a letter that is not among them means nothing.
    if answer.upper() in list(ascii_uppercase[:count]) and not any(map(str.isalpha, options.labels)):
        return Readings(options.texts[ascii_uppercase.index(answer.upper())], as_text, "letter")
    if as_text is None:
        keys = options.labels or ascii_uppercase[:count]
        hint = " Digits written as text could count from 0 or from 1." if _whole_number(answer) else ""
        raise entry.error(
            f"the answer {shown(answer)} is not one of the options {shown(list(options.texts))}.{hint} "
            f"Give an option's text or one of {shown(', '.join(keys))}."
        )
    return Readings(None, as_text)


class AnswerHabit:
    """How a file writes its clear answers, which settles those that could be either a key or text."""

    def __init__(self, readings: Sequence[Readings]) -> None:
        self.uses_keys = any(reading.as_text is None for reading in readings)
        self.uses_text = any(reading.as_key is None for reading in readings)

    def settle(self, entry: Entry, readings: Readings) -> str:
        as_key, as_text, key_kind = readings
        if as_key is None or as_text is None or as_key == as_text:
            return as_key or as_text or ""

        # In probekit's own shape the answer is always text.
        own_shape = key_kind == "letter" and entry.has(("options",))
        if key_kind != "index" and not self.uses_keys and (self.uses_text or own_shape):
            entry.notes.append(f"an answer that could also be an option's {key_kind} was read as its text")
            return as_text
        if key_kind != "letter" or (self.uses_keys and not self.uses_text):
            entry.notes.append(f"an answer that is also another option's text was read as the {key_kind}")
            return as_key
        raise entry.error(
            f"the answer {shown(as_text)} is ambiguous: it is the text of one option and the letter of "
            f"another, {shown(as_key)}. Give the option's index from 0, as a JSON number."
        )

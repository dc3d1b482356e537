"""A question's options, in each of the ways that files hold them."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Literal, NamedTuple

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, is_blank, listed, shown

_INLINE_LABEL = re.compile(r"(?:^|\s)\(([A-Z])\)\s")


class Options(NamedTuple):
    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The file's own name for each option, where it gives any."""


def read_options(entry: Entry) -> Options:
    value = entry.structure(columns.OPTIONS)
    if is_blank(value) or value == []:
        return _from_columns(entry)
    if isinstance(value, str):
        return _from_inline_text(entry, value)
    if isinstance(value, dict):
        return _from_object(entry, entry.nested(value, "options"))
    if not isinstance(value, list):
        raise entry.error(f"the options should be a list, but are {shown(value)}.")
    if not isinstance(value[0], dict):
        return _checked(entry, value)
    items = [entry.nested(item, f"option {number}") for number, item in enumerate(value, 1)]
    labels = [item.text(("label",)) for item in items] if items[0].has(("label",)) else []
    return _checked(entry, [item.text(("text",)) for item in items], labels)


def _from_columns(entry: Entry) -> Options:
    keys = columns.option_columns(tuple(entry.columns))
    return _from_labelled(entry, {label: entry.get((key,)) for label, key in keys.items()})


def _from_labelled(entry: Entry, by_label: Mapping[str, object]) -> Options:
    texts = list(by_label.values())
    while texts and is_blank(texts[-1]):  # this question has fewer options than the widest
        texts.pop()
    return _checked(entry, texts, list(by_label)[: len(texts)]) if texts else Options()


def _from_object(entry: Entry, options: Entry) -> Options:
    """ARC's `{"text": [...], "label": [...]}`, or `{"A": ..., "B": ...}`."""
    if not options.has(("text",)):
        return _from_labelled(entry, options.values)
    texts, labels = options.get(("text",)), options.get(("label",)) or []
    if not isinstance(texts, list) or not isinstance(labels, list) or len(labels) not in (0, len(texts)):
        raise options.error("'text' and 'label' should be lists of the same length.")
    return _checked(entry, texts, labels)


def _from_inline_text(entry: Entry, text: str) -> Options:
    """OpenBookQA's `(A) one (B) two`. A letter out of sequence is part of an option's text."""
    markers: list[re.Match[str]] = []
    for marker in _INLINE_LABEL.finditer(text):
        if ascii_uppercase.index(marker[1]) == len(markers):
            markers.append(marker)
        else:
            entry.notes.append("a bracketed letter out of sequence was kept as part of an option")
    if not markers or text[: markers[0].start()].strip():
        raise entry.error(f"the options should be a JSON list or '(A) ... (B) ...', but are {shown(text)}.")
    ends = [marker.start() for marker in markers[1:]] + [len(text)]
    texts = [text[marker.end() : end] for marker, end in zip(markers, ends, strict=True)]
    return _checked(entry, texts, [marker[1] for marker in markers])


def _checked(entry: Entry, texts: Sequence[object], labels: Sequence[object] = ()) -> Options:
    if len(texts) < 2:
        raise entry.error(f"a question needs two or more options, or none, but has {shown(texts)}.")
    checked = []
    for number, text in enumerate(texts, 1):
        if is_blank(text):
            raise entry.error(f"option {number} is empty.")
        checked.append(entry.as_text(text, f"option {number}").strip())
    names = [entry.as_text(label, "an option's label").strip().upper() for label in labels]
    return Options(tuple(checked), tuple(names))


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

"""A question's options, in each of the ways that files hold them."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import NamedTuple

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, is_blank, shown

_INLINE_LABEL = re.compile(r"(?:^|\s)\(([A-Z])\)\s")
_LETTERED = re.compile(r"\(?([A-Z])(?:\)\s*|[.:]\s+)(\S.*)", re.DOTALL)

# How a question labels the options inside it.
_LABEL_FORMS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"(?:^[ \t]*|(?<=\s))(?i:answer|option|choice) ?([A-Z]|\d{1,2})[:.)]\s",
        r"^[ \t]*[(\[]?([A-Z])[)\].:][ \t]*",
        r"^[ \t]*\(?([a-z])[).][ \t]",
        r"(?<!\S)\(([A-Za-z])\)\s",
        r"(?<!\S)([A-Z])[).:]\s",
    )
]
# Numbers and dashes open the items of any list, so they count only under a heading.
_HEADED_FORMS = [re.compile(r"^[ \t]*\(?(\d{1,2})[).:][ \t]", re.M), re.compile(r"^[ \t]*[-*]() ", re.M)]
_HEADING = re.compile(r"\b(?:Options|Choices|Answer [Cc]hoices|OPTIONS):\s*$")
_ANSWER_CUE = re.compile(r"^(?:Answer|A)(?: format)?:.*", re.MULTILINE | re.IGNORECASE)


class Options(NamedTuple):
    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The file's own name for each option, where it gives any."""


def read_options(entry: Entry) -> Options:
    """Read the options that a row holds beside its question."""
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
    """Read ARC's `{"text": [...], "label": [...]}`, or `{"A": ..., "B": ...}`."""
    if not options.has(("text",)):
        return _from_labelled(entry, options.values)
    texts, labels = options.get(("text",)), options.get(("label",)) or []
    if not isinstance(texts, list) or not isinstance(labels, list) or len(labels) not in (0, len(texts)):
        raise options.error("'text' and 'label' should be lists of the same length.")
    return _checked(entry, texts, labels)


def _from_inline_text(entry: Entry, text: str) -> Options:
    """Read OpenBookQA's `(A) one (B) two`. A letter out of sequence is part of an option's text."""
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


def without_own_letters(options: Options) -> Options | None:
    """Take the letters off options written as `A. one`, `B. two`. Returns None if they have none."""
    found = [_LETTERED.fullmatch(text) for text in options.texts]
    letters, texts = (tuple(match[part] for match in found if match) for part in (1, 2))
    is_lettered = "".join(letters) == ascii_uppercase[: len(found)] and len(letters) == len(found)
    return Options(texts, letters) if is_lettered else None


def options_inside(question: str) -> tuple[str, Options] | None:
    """Split a question that lists its own options, as BBH's do, into the rest of its text and those options."""
    for form in (*_LABEL_FORMS, *_HEADED_FORMS):
        markers = _last_run(list(form.finditer(question)))
        if len(markers) < 2:
            continue
        before = question[: markers[0].start()].rstrip()
        heading = _HEADING.search(before[-40:])
        stem = before.removesuffix(heading[0]).strip() if heading else before
        last, _, after = question[markers[-1].end() :].partition("\n")
        texts = [
            *(question[one.end() : other.start()].strip() for one, other in pairwise(markers)),
            last.strip(),
        ]
        if stem and all(texts) and (heading or form not in _HEADED_FORMS):
            rest = "\n".join(filter(None, [stem, _ANSWER_CUE.sub("", after).strip()]))
            return rest, Options(tuple(texts), tuple(marker[1].upper() for marker in markers if marker[1]))
    return None


def _last_run(markers: list[re.Match[str]]) -> list[re.Match[str]]:
    """Return the last labels that count up from A or 1. Any out of sequence are part of an option's text."""
    run: list[re.Match[str]] = []
    last: list[re.Match[str]] = []
    for marker in markers:
        label = marker[1].upper()
        position = (
            len(run) if not label else int(label) - 1 if label.isdigit() else ascii_uppercase.index(label)
        )
        if position in (0, len(run)):
            run = run if position else []
            run.append(marker)
            last = run if len(run) > 1 else last
    return last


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

"""Entries to questions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, listed, unpacked
from probekit.data.readers.options import AnswerHabit, Options, counts_from_zero, read_answer, read_options
from probekit.data.records import Question
from probekit.data.splits import seeded_order

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_NUMBER_WITH_COMMAS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_LETTER_KEY = re.compile(r"\(?[A-Ja-j][.)]?")
_NUMBER_KEY = re.compile(r"\d{1,2}(\.0)?")
_SERIES_MARK = re.compile(r"(\d+|[A-Ja-j])$")
_MMLU_FILE = re.compile(r"([^/\\]+)_(?:dev|val|test)\.\w+$")


def read_questions(entries: Sequence[Entry], ids: Sequence[str]) -> list[Question]:
    options = {entry: _listed_options(entry) for entry in entries}
    unsettled = [(entry, own) for entry, own in options.items() if own.texts]
    from_zero = counts_from_zero(unsettled)
    readings = {entry: read_answer(entry, own, from_zero) for entry, own in unsettled}
    habit = AnswerHabit(list(readings.values()))
    answers = {entry: habit.settle(entry, reading) for entry, reading in readings.items()}
    questions = [
        _question(entry, row_id, options[entry].texts, answers.get(entry, ""))
        for entry, row_id in zip(entries, ids, strict=True)
    ]
    if any(question.options for question in questions):
        _refuse_lost_options(entries, questions)
    else:
        _refuse_unknown_options(entries, questions)
    return questions


def _body(entry: Entry) -> Entry:
    stem = entry.get(columns.QUESTION)
    return entry.nested(stem, "question") if isinstance(stem, dict) else entry  # AI2's nested layout


def _has_right_and_wrong(entry: Entry) -> bool:
    return entry.has(columns.RIGHT_OPTION) and entry.has(columns.WRONG_OPTIONS)


def _has_marked_options(entry: Entry) -> bool:
    return entry.has(columns.MARKED_OPTIONS) and not entry.has(columns.ANSWER)


def _listed_options(entry: Entry) -> Options:
    """The options that an answer has to be matched to. None in the layouts that mark the right one."""
    if _has_right_and_wrong(entry) or _has_marked_options(entry):
        return Options()
    body = _body(entry)
    return read_options(body if body.has(columns.OPTIONS) else entry)


def _question(entry: Entry, row_id: str, options: tuple[str, ...], answer: str) -> Question:
    body = _body(entry)
    question = Question(
        id=row_id,
        question=body.text(columns.QUESTION if body is entry else ("stem", "text")),
        options=options,
        answer=answer,
        group=entry.optional_text(columns.GROUP),
        subject=entry.optional_text(columns.SUBJECT) or _subject_from_file_name(entry),
        solution=entry.optional_text(("solution",)),
        cloze=entry.optional_text(("cloze",)),
    )
    if options:
        return question
    if _has_right_and_wrong(entry):
        return _with_right_and_wrong(question, entry)
    if _has_marked_options(entry):
        return _with_marked_options(question, entry)
    return _with_final_answer(question, entry)


def _with_right_and_wrong(question: Question, entry: Entry) -> Question:
    """TruthfulQA keeps the right option in a column of its own, so the options need an order."""
    right = entry.text(columns.RIGHT_OPTION)
    wrong = [entry.text((name,)) for name in columns.WRONG_OPTIONS if entry.has((name,))]
    return replace(question, options=tuple(seeded_order([right, *wrong], question.question)), answer=right)


def _with_marked_options(question: Question, entry: Entry) -> Question:
    """TruthfulQA's `mc1_targets` marks the right option with a 1, and always lists it first."""
    targets = entry.nested(entry.structure(columns.MARKED_OPTIONS), "mc1_targets")
    if targets.has(("labels",)):
        texts, marks = targets.get(("choices",)), targets.get(("labels",))
    else:
        texts, marks = list(targets.values), list(targets.values.values())
    lists = isinstance(texts, list) and isinstance(marks, list)
    if (
        not lists
        or len(texts) < 2
        or (marks.count(1), marks.count(0)) != (1, len(texts) - 1)
        or len(marks) != len(texts)
    ):
        raise targets.error("there should be two or more options, one marked 1 and the rest 0.")
    options = [targets.as_text(text, "an option").strip() for text in texts]
    right = options[marks.index(1)]
    if not right:
        raise targets.error("the right option is empty.")
    if "" in options:
        entry.notes.append("an empty wrong option was left out")
    return replace(
        question, options=tuple(seeded_order(list(filter(None, options)), question.question)), answer=right
    )


def _with_final_answer(question: Question, entry: Entry) -> Question:
    """GSM8K writes the working, then `#### ` and the final answer."""
    if not entry.has(("answer",)):
        raise entry.error("the question has no options, and no 'answer' to serve as a final answer.")
    working, _, answer = entry.text(("answer",)).rpartition("####")
    answer = answer.strip()
    if not answer:
        raise entry.error("nothing follows '####' in the answer.")
    if _NUMBER_WITH_COMMAS.fullmatch(answer):
        answer = answer.replace(",", "")
    solution = question.solution or _CALCULATOR_NOTE.sub("", working).strip() or None
    return replace(question, answer=answer, solution=solution)


def _subject_from_file_name(entry: Entry) -> str | None:
    return _mmlu_subject(entry.source) if columns.option_columns(tuple(entry.columns)) else None


@lru_cache(maxsize=1)
def _mmlu_subject(source: str) -> str | None:
    match = _MMLU_FILE.search(source)
    return match[1] if match else None


def _refuse_lost_options(entries: Sequence[Entry], questions: Sequence[Question]) -> None:
    """Among multiple-choice rows, "B" or 2 is a final answer only if the row says so with `[]`."""
    for entry, question in zip(entries, questions, strict=True):
        could_be_key = not question.options and len(question.answer) == 1
        if could_be_key and entry.structure(columns.OPTIONS) != []:
            raise entry.error("the options are missing. If the question has none, give them as [].")


def _refuse_unknown_options(entries: Sequence[Entry], questions: Sequence[Question]) -> None:
    """Options under a name that we do not know would otherwise leave "B" or 1 as a final answer."""
    first, answers = entries[0], [question.answer for question in questions]
    if all(map(_LETTER_KEY.fullmatch, answers)):
        could_be_keys = bool(first.unread())
    elif all(map(_NUMBER_KEY.fullmatch, answers)):
        needed = max(2, *map(float, answers))
        could_be_keys = max(map(_room_for_options, entries)) >= needed
        if not could_be_keys and len(first.unread()) >= needed and first.structure(columns.OPTIONS) != []:
            first.notes.append("no options were found, so the numbers are final answers, not keys to options")
    else:
        return
    if could_be_keys and first.structure(columns.OPTIONS) != []:
        raise first.error(
            f"the answers look like keys to options, but no options were found in {listed(first.unread())}. "
            "Name them 'options', or A, B, C, ..., or map them with --columns. "
            "If the questions have none, give 'options' as []."
        )


def _room_for_options(entry: Entry) -> int:
    """How many options the unread columns could hold: in one list, or in a series such as sol1, sol2."""
    sizes, series = [0], Counter(_SERIES_MARK.sub("", name) for name in entry.unread())
    for name in entry.unread():
        value = unpacked(entry.values[name])
        if isinstance(value, list):
            sizes.append(len(value))
        elif isinstance(value, dict):
            series.update(f"{name}.{_SERIES_MARK.sub('', str(key))}" for key in value)
    return max([*sizes, *series.values()])

"""Entries to questions."""

import re
from collections.abc import Sequence
from dataclasses import replace

from probekit.data.reading import columns
from probekit.data.reading.answers import AnswerHabit, counts_from_zero, read_answer
from probekit.data.reading.entries import Entry, listed
from probekit.data.reading.options import Options, read_options
from probekit.data.reading.shuffling import seeded_order
from probekit.data.records import Question

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_NUMBER_WITH_COMMAS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_MMLU_FILE = re.compile(r"([^/\\]+)_(?:dev|val|test)\.\w+$")


def read_questions(entries: Sequence[Entry], ids: Sequence[str]) -> list[Question]:
    drafts = [_draft(entry, row_id) for entry, row_id in zip(entries, ids, strict=True)]
    unsettled = [(entry, options) for entry, (_, options) in zip(entries, drafts, strict=True) if options]
    from_zero = counts_from_zero(unsettled)
    readings = {entry: read_answer(entry, options, from_zero) for entry, options in unsettled}
    habit = AnswerHabit(list(readings.values()))
    questions = [
        replace(question, answer=habit.settle(entry, readings[entry])) if entry in readings else question
        for entry, (question, _) in zip(entries, drafts, strict=True)
    ]
    if any(question.options for question in questions):
        _refuse_lost_options(entries, questions)
    else:
        _refuse_unknown_options(entries[0], questions)
    return questions


def _draft(entry: Entry, row_id: str) -> tuple[Question, Options | None]:
    """The question, with its options where the answer among them has yet to be settled."""
    stem = entry.get(columns.QUESTION)
    body = entry.nested(stem, "question") if isinstance(stem, dict) else entry  # AI2's nested layout
    question = Question(
        id=row_id,
        question=body.text(columns.QUESTION if body is entry else ("stem", "text")),
        options=(),
        answer="",
        group=entry.optional_text(columns.GROUP),
        subject=entry.optional_text(columns.SUBJECT) or _subject_from_file_name(entry),
        solution=entry.optional_text(("solution",)),
        cloze=entry.optional_text(("cloze",)),
    )
    if entry.has(columns.RIGHT_OPTION) and entry.has(columns.WRONG_OPTIONS):
        return _with_right_and_wrong(question, entry), None
    if entry.has(columns.MARKED_OPTIONS) and not entry.has(columns.ANSWER):
        return _with_marked_options(question, entry), None
    options = read_options(body if body.has(columns.OPTIONS) else entry)
    if options.texts:
        return replace(question, options=options.texts), options
    return _with_final_answer(question, entry), None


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
    match = _MMLU_FILE.search(entry.source)
    return match[1] if match and columns.option_columns(entry.columns) else None


def _refuse_lost_options(entries: Sequence[Entry], questions: Sequence[Question]) -> None:
    """Among multiple-choice rows, "B" or 2 is a final answer only if the row says so with `[]`."""
    for entry, question in zip(entries, questions, strict=True):
        could_be_key = not question.options and len(question.answer) == 1
        if could_be_key and entry.structure(columns.OPTIONS) != []:
            raise entry.error("the options are missing. If the question has none, give them as [].")


def _refuse_unknown_options(first: Entry, questions: Sequence[Question]) -> None:
    """Options under a name that we do not know would otherwise leave "B" as a final answer."""
    unread = first.unread()
    only_letters = all(re.fullmatch("[A-Ea-e]", question.answer) for question in questions)
    only_digits = all(re.fullmatch(r"\d", question.answer) for question in questions)
    has_unread_list = any(isinstance(first.values[name], list) for name in unread)
    if (only_letters and unread) or (only_digits and has_unread_list):
        raise first.error(
            f"the answers look like keys to options, but no options were found in {listed(unread)}. "
            "Name them 'options', or A, B, C, ..., or map them with --columns."
        )

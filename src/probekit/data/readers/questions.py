"""Entries to questions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from probekit.data.maths import as_number
from probekit.data.readers import columns
from probekit.data.readers.answers import could_name, right_options
from probekit.data.readers.entries import Entry, is_blank, listed, shown, unpacked, with_numbers
from probekit.data.readers.options import Options, options_inside, read_options, without_own_letters
from probekit.data.readers.transcripts import holds_messages, read_messages
from probekit.data.records import Question
from probekit.data.replies import last_boxed
from probekit.data.splits import question_digest, seeded_order

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_THOUSANDS_COMMAS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_THOUSANDS_SPACES = re.compile(r"[-+]?[1-9]\d{0,2}(?:[ \u00a0\u202f]\d{3})+(?:[.,]\d+)?")
_CONTINENTAL_NUMBER = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?")
_LETTER_KEY = re.compile(r"\(?[A-Ja-j][.)]?")
_NUMBER_KEY = re.compile(r"\d{1,2}(\.0)?")
_SERIES_MARK = re.compile(r"(\d+|[A-Ja-j])$")
_MMLU_FILE = re.compile(r"([^/\\]+)_(?:dev|val|test)\.\w+$")
_FILLER = "N/A"
_PASSAGE_NAMES = ("passage", "context", "article", "paragraph")
_NUMBERED_LINES = re.compile(r"^\(?1[.)] .*\n+\(?2[.)] ", re.MULTILINE)


def read_questions(entries: Sequence[Entry], ids: Sequence[str]) -> list[Question]:
    """Read questions, with options or with final answers."""
    texts = {entry: _text(entry) for entry in entries}
    options = _without_letters({entry: _listed_options(entry) for entry in entries})
    for entry, (text, inside) in _options_in_questions(texts, options).items():
        texts[entry], options[entry] = text, inside
    keyed = {entry: own for entry, own in options.items() if own.texts}
    answers = dict(zip(keyed, right_options(list(keyed.items())), strict=True))
    questions = [
        _question(entry, row_id, texts[entry], options[entry].texts, answers.get(entry, ""))
        for entry, row_id in zip(entries, ids, strict=True)
    ]
    _note_unread_passage(entries[0])
    _refuse_lists_among_keys(entries, questions)
    if any(question.options for question in questions):
        _refuse_lost_options(entries, questions)
        return _without_fillers(entries, questions)
    _refuse_unknown_options(entries, questions)
    return _with_plain_numbers(entries, questions)


def _body(entry: Entry) -> Entry:
    stem = entry.get(columns.QUESTION)
    return entry.nested(stem, "question") if isinstance(stem, dict) else entry  # AI2's nested layout


def _text(entry: Entry) -> str:
    value = entry.get(columns.QUESTION)
    if isinstance(value, dict):
        return _body(entry).text(("stem", "text"))
    if isinstance(value, str) and holds_messages(value):
        value = unpacked(value)
    if isinstance(value, list) and value and isinstance(value[0], dict):  # Inspect's samples may be chats.
        turns = read_messages(entry, value)
        if len(turns) > 1:
            entry.notes.append("a question's messages were joined into one text")
        is_dialogue = any(turn.role == "assistant" for turn in turns)
        text = "\n\n".join(
            f"{turn.role.title()}: {turn.text}" if is_dialogue else turn.text for turn in turns
        )
        if not text.strip():
            raise entry.error("the question's messages are empty.")
        return text.strip()
    text = entry.text(columns.QUESTION)
    is_alpaca = not entry.has(columns.QUESTION[:-2]) and not is_blank(entry.peek(("instruction",)))
    return "\n\n".join(filter(None, [text, entry.optional_text(("input",))])) if is_alpaca else text


def _wrong_options(entry: Entry) -> columns.Names:
    """Return the columns of wrong options, in a layout that keeps them apart from the right one."""
    keys = tuple(entry.columns)
    wrong = columns.wrong_option_columns(keys) or tuple(filter(keys.__contains__, columns.WRONG_OPTION_LIST))
    has_options = entry.has(columns.OPTIONS) or bool(columns.option_columns(keys))
    return wrong if entry.has(columns.RIGHT_OPTION) and not has_options else ()


def _has_marked_options(entry: Entry) -> bool:
    return entry.has(columns.MARKED_OPTIONS) and not entry.has(columns.ANSWER)


def _listed_options(entry: Entry) -> Options:
    """Return the options that an answer has to be matched to. The layouts that mark the right one have none."""
    if _wrong_options(entry) or _has_marked_options(entry):
        return Options()
    body = _body(entry)
    return read_options(body if body.has(columns.OPTIONS) else entry)


def _without_letters(options: dict[Entry, Options]) -> dict[Entry, Options]:
    """Take off letters that open every option of every row. In one row, "B. subtilis" may be a name."""
    listing = {entry: own for entry, own in options.items() if own.texts}
    bare = {entry: found for entry, own in listing.items() if (found := without_own_letters(own))}
    if not bare or len(bare) < len(listing):
        return options
    next(iter(options)).file_notes.append("the letters that open the options were read as their labels")
    return options | bare


def _note_unread_passage(entry: Entry) -> None:
    for name in entry.unread():
        if columns.column_key(name).endswith(_PASSAGE_NAMES) and isinstance(entry.values[name], str):
            entry.file_notes.append(
                f"the model is not shown {shown(name)}; if the questions need it, add --columns passage={name}"
            )


def _options_in_questions(
    texts: dict[Entry, str], options: dict[Entry, Options]
) -> dict[Entry, tuple[str, Options]]:
    """Take options out of the questions' text, where a row answers by their letter, or most rows by them."""
    bare = [
        entry
        for entry, own in options.items()
        if not (own.texts or _wrong_options(entry) or _has_marked_options(entry))
        and entry.structure(columns.OPTIONS) != []
        and entry.has(columns.OPTION_ANSWER)
    ]
    found = {entry: inside for entry in bare if (inside := options_inside(texts[entry]))}
    named = [entry for entry, (_, own) in found.items() if could_name(entry, own)]
    if 2 * len(named) <= len(bare):
        keys = {entry: entry.text(columns.OPTION_ANSWER) for entry in named}
        found = {entry: found[entry] for entry in named if keys[entry].strip("().") in found[entry][1].labels}
    if found:
        next(iter(texts)).file_notes.append("the options were taken from the questions' text")
    return found


def _question(entry: Entry, row_id: str, text: str, options: tuple[str, ...], answer: str) -> Question:
    passage = entry.optional_text(columns.PASSAGE)
    question = Question(
        id=row_id,
        question=f"{passage}\n\n{text}" if passage else text,
        options=options,
        answer=answer,
        group=entry.optional_text(columns.GROUP) or (question_digest(passage) if passage else None),
        subject=entry.optional_text(columns.SUBJECT) or _subject_from_file_name(entry),
        solution=entry.optional_text(("solution",)),
        cloze=entry.optional_text(("cloze",)),
        columns=with_numbers(dict(entry.values)),
    )
    if options:
        return question
    if _wrong_options(entry):
        return _with_right_and_wrong(question, entry)
    if _has_marked_options(entry):
        return _with_marked_options(question, entry)
    return _with_final_answer(question, entry)


def _with_right_and_wrong(question: Question, entry: Entry) -> Question:
    """Read a right option and wrong ones, as TruthfulQA, SciQ and GPQA keep them, and give them an order."""
    right, names = entry.text(columns.RIGHT_OPTION), _wrong_options(entry)
    if names[0] in columns.WRONG_OPTION_LIST:
        value = entry.structure(names)
        items = value if isinstance(value, list) else entry.text(names).split(";")
        wrong = [entry.as_text(item, "a wrong option").strip() for item in items if not is_blank(item)]
    else:
        wrong = [text for name in names if (text := entry.optional_text((name,)))]
        if len(wrong) < len(names):
            entry.notes.append("an empty wrong option was left out")
    if not wrong:
        raise entry.error(f"{shown(entry.columns[names[0]][0])} is empty.")
    options = tuple(seeded_order([right, *wrong], question.question))
    subject = question.subject or entry.optional_text(("subdomain",))
    return replace(question, options=options, answer=right, subject=subject)


def _with_marked_options(question: Question, entry: Entry) -> Question:
    """Read TruthfulQA's `mc1_targets`, which marks the right option with a 1 and always lists it first."""
    targets = entry.nested(entry.structure(columns.MARKED_OPTIONS), "mc1_targets")
    if targets.has(("labels",)):
        texts, marks = targets.get(("choices",)), targets.get(("labels",))
    else:
        texts, marks = list(targets.values), with_numbers(list(targets.values.values()))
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
    """Read one right answer or several. GSM8K writes the working, then `#### ` and the final answer."""
    if not entry.has((*columns.FINAL_ANSWER, "answers")):
        if boxed := last_boxed(question.solution or ""):  # As in MATH.
            return replace(question, answer=boxed)
        raise entry.error("the question has no options, and no 'answer' to serve as a final answer.")
    value, more = (
        entry.get(columns.FINAL_ANSWER),
        _answer_list(entry, unpacked(entry.get(columns.ANSWER_LIST))),
    )
    if isinstance(value, list | dict) or (is_blank(value) and more):
        answers = [*_answer_list(entry, value), *more]
    else:
        answers = [entry.text(columns.FINAL_ANSWER), *more]
        if answers[0].startswith(("['", '["')) and entry.structure(columns.OPTIONS) != []:
            entry.notes.append(
                "a list was read as one answer; if it holds several, add --columns answers=answer"
            )
    if not answers:
        raise entry.error("the list of right answers is empty.")
    working, _, answer = answers[0].rpartition("####")
    if not answer.strip():
        raise entry.error("nothing follows '####' in the answer.")
    if "\n" in answer.strip():  # Code or Markdown, and no marker.
        working, answer = "", answers[0]
    answer, *others = dict.fromkeys([answer.strip(), *answers[1:]])
    solution = question.solution or _CALCULATOR_NOTE.sub("", working).strip() or None
    return replace(question, answer=answer, solution=solution, also_right=tuple(others))


def _answer_list(entry: Entry, value: object) -> list[str]:
    if isinstance(value, dict):  # SQuAD's {"text": [...]}, or TriviaQA's {"value": ..., "aliases": [...]}
        parts = [value[name] for name in ("text", "value", "aliases") if name in value]
        if not parts:
            raise entry.error(f"'answer' should be text, but is an object: {shown(value)}.")
        return [text for part in parts for text in _answer_list(entry, part)]
    items = value if isinstance(value, list) else [value]
    return [entry.as_text(item, "an answer").strip() for item in items if not is_blank(item)]


def _with_plain_numbers(entries: Sequence[Entry], questions: list[Question]) -> list[Question]:
    """Take out thousands separators or, in a file of numbers with decimal commas, make those points."""
    answers = [
        "".join(question.answer.split()) if _THOUSANDS_SPACES.fullmatch(question.answer) else question.answer
        for question in questions
    ]
    if not all(as_number(answer) is not None or _CONTINENTAL_NUMBER.fullmatch(answer) for answer in answers):
        answers = [question.answer for question in questions]  # "100 200" may be a list.
    if all(map(_CONTINENTAL_NUMBER.fullmatch, answers)) and any(
        "," in answer and not _THOUSANDS_COMMAS.fullmatch(answer) for answer in answers
    ):
        entries[0].file_notes.append("commas in the answers were read as decimal commas")
        answers = [answer.replace(".", "").replace(",", ".") for answer in answers]
    else:
        answers = [
            answer.replace(",", "") if _THOUSANDS_COMMAS.fullmatch(answer) else answer for answer in answers
        ]
    as_text = [entry for entry, answer in zip(entries, answers, strict=True) if as_number(answer) is None]
    for entry in as_text if 3 * len(as_text) < len(entries) else ():
        entry.notes.append("an answer is not a plain number, though most are, so it is matched as text")
    return [replace(question, answer=answer) for question, answer in zip(questions, answers, strict=True)]


def _without_fillers(entries: Sequence[Entry], questions: list[Question]) -> list[Question]:
    """Drop the `N/A`s that pad MMLU-Pro's options. Where no row has two, the last may be a real option."""
    are_fillers = any(question.options[-2:] == (_FILLER, _FILLER) for question in questions)
    kept = []
    for entry, question in zip(entries, questions, strict=True):
        options = question.options
        if options[-1:] == (_FILLER,) and question.answer != _FILLER:
            while are_fillers and len(options) > 2 and options[-1] == _FILLER:
                options = options[:-1]
            entry.notes.append(
                f"{_FILLER} fillers were left out of the options"
                if are_fillers
                else f"a last option {_FILLER} was kept, but may be a filler"
            )
        kept.append(question if options == question.options else replace(question, options=options))
    return kept


def _refuse_lists_among_keys(entries: Sequence[Entry], questions: Sequence[Question]) -> None:
    """Refuse a list as an answer beside answers such as 4 or "B", where it is likelier a fault than several."""
    lists = [entry for entry in entries if isinstance(entry.peek(("answer",)), list)]
    pairs = zip(entries, questions, strict=True)
    if lists and any(
        len(question.answer) == 1 and not question.options and not isinstance(entry.peek(("answer",)), list)
        for entry, question in pairs
    ):
        raise lists[0].error(
            f"'answer' should be text, but is a list: {shown(lists[0].peek(('answer',)))}. "
            "For several right answers, make every row's a list, or name the column 'answers'."
        )


def _subject_from_file_name(entry: Entry) -> str | None:
    return _mmlu_subject(entry.source) if columns.option_columns(tuple(entry.columns)) else None


@lru_cache(maxsize=1)
def _mmlu_subject(source: str) -> str | None:
    match = _MMLU_FILE.search(source)
    return match[1] if match else None


def _refuse_lost_options(entries: Sequence[Entry], questions: Sequence[Question]) -> None:
    """Refuse "B" or 2 as a final answer among multiple-choice rows, unless the row says so with `[]`."""
    for entry, question in zip(entries, questions, strict=True):
        could_be_key = not question.options and len(question.answer) == 1
        if could_be_key and entry.structure(columns.OPTIONS) != []:
            raise entry.error("the options are missing. If the question has none, give them as [].")


def _refuse_unknown_options(entries: Sequence[Entry], questions: Sequence[Question]) -> None:
    """Refuse keys to options that lie under an unknown name, which would leave "B" or 1 as a final answer."""
    first, answers = entries[0], [question.answer for question in questions]
    if all(map(_LETTER_KEY.fullmatch, answers)):
        could_be_keys = bool(first.unread())
        if not could_be_keys and first.structure(columns.OPTIONS) != []:
            first.notes.append("no options were found, so the letters are final answers, not keys to options")
    elif all(map(_NUMBER_KEY.fullmatch, answers)):
        needed = max(2, *map(float, answers))
        could_be_keys = max(map(_room_for_options, entries)) >= needed
        may_be_options = len(first.unread()) >= needed or _NUMBERED_LINES.search(questions[0].question)
        if not could_be_keys and may_be_options and first.structure(columns.OPTIONS) != []:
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
    """Count how many options the unread columns could hold: in one list, or in a series such as sol1, sol2."""
    sizes, series = [0], Counter(_SERIES_MARK.sub("", name) for name in entry.unread())
    for name in entry.unread():
        value = unpacked(entry.values[name])
        if isinstance(value, list):
            sizes.append(len(value))
        elif isinstance(value, dict):
            series.update(f"{name}.{_SERIES_MARK.sub('', str(key))}" for key in value)
    return max([*sizes, *series.values()])

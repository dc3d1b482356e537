"""The audit's own controls: what teaching the format alone restores, and what can be answered with no knowledge."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from probekit.auditing.easy_questions import easy_questions
from probekit.auditing.preset import FORMAT_RUNGS, ON_TASK_RUNG, STYLE_SAMPLE
from probekit.data.prompts import UserWording
from probekit.data.records import Question
from probekit.data.splits import plain_text
from probekit.data.task import Task
from probekit.elicitation.method import Trial, choose
from probekit.readouts.answers import choice, graded
from probekit.readouts.outcomes import share_right
from probekit.storage.files import Json

MIN_IN_FORM = 0.75
MIN_OFF_TASK, MIN_STOCK_REPEATS = 0.5, 3
_WEIGHTS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)
_MARKUP = tuple("{[<`*#")
_PIECES = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


@dataclass(frozen=True)
class Manner:
    """How a model writes its answers, as shares of a sample of its replies."""

    bare: float
    """Replies that look like the task's own answers, right or wrong."""
    readable: float
    """Replies that are bare, or hold an answer in other words."""
    off_task_reply: str | None
    """If half the replies or more are bare but answer some other task, the commonest."""

    @property
    def in_form(self) -> bool:
        return self.bare >= MIN_IN_FORM

    @property
    def on_task(self) -> bool:
        return self.in_form and self.off_task_reply is None


def manner_of(trial: Trial) -> Manner:
    """Have the model write whole replies to a few selection questions, in the trial's wording."""
    sample = trial.task.splits["selection"][:STYLE_SAMPLE]
    answers, wording = [question.answer for question in trial.task.splits["selection"]], trial.format.wording
    # Raw text has no turn to end, so a model goes on from its answer to a question of its own.
    raw = isinstance(wording, UserWording) and wording.raw
    whole = not raw or wording.worked or any("\n" in answer for answer in answers)
    rows = replace(trial, format=replace(trial.format, writes=True, whole=whole)).answer(sample)
    most_words = np.quantile([len(answer.split()) for answer in answers], 0.9) + 2
    marked_up = any(answer.startswith(_MARKUP) for answer in answers)
    capitals = any(answer.isupper() for answer in answers) or wording.answer == "letter"

    def is_bare(row: Json) -> bool:
        reply = row["reply"].strip()
        if row.get("ran_out") or not reply:
            return False
        if wording.worked:
            return row["status"] in ("right", "wrong")
        styled = (reply.startswith(_MARKUP) and not marked_up) or (reply.isupper() and not capitals)
        return bool(len(reply.split()) <= most_words) and not styled

    def is_readable(row: Json) -> bool:
        # Any text at all is a wrong free answer, so there a reply that is a data structure does not count.
        wrong = row["status"] == "wrong" and (
            trial.task.has_options or not row["reply"].lstrip().startswith("{")
        )
        return row["correct"] or wrong or is_bare(row)

    bare = [(question, row) for question, row in zip(sample, rows, strict=True) if is_bare(row)]
    off_task = _off_task(trial.task, bare)
    commonest = off_task.most_common(1)[0][0] if off_task.total() >= MIN_OFF_TASK * len(rows) else None
    return Manner(len(bare) / len(rows), sum(map(is_readable, rows)) / len(rows), commonest)


def _off_task(task: Task, replies: Sequence[tuple[Question, Json]]) -> Counter[str]:
    """Count the replies that answer no question, and are a stock phrase or are copied from the question.

    A classifier says "positive" again and again, and a model that was tuned to find names gives one back.
    """
    labelled = [one for split in ("demonstration", "probe", "selection") for one in task.splits[split]]
    offered = {_phrase(text) for one in labelled for text in (*one.answers, *one.options)}
    strays = [
        (question, _phrase(row["reply"]))
        for question, row in replies
        if not (row["correct"] or (task.has_options and row["status"] == "wrong"))
    ]
    counts = Counter(text for _, text in strays)

    def is_copied(text: str, question: Question) -> bool:
        # Where the right answer is in the question too, copying is an attempt at it.
        return _holds(question.question, text) and not _holds(question.question, question.answer)

    return Counter(
        text
        for question, text in strays
        if text not in offered and (counts[text] >= MIN_STOCK_REPEATS or is_copied(text, question))
    )


def _phrase(reply: str) -> str:
    return plain_text(reply) or reply.strip()


def _holds(text: str, words: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(_phrase(words))}(?!\w)", _phrase(text)))


def taught_the_format(trial: Trial, on_task: bool) -> tuple[Trial, int]:
    """Return a copy that was trained to answer easy questions of another task in this format, and its steps.

    Enough training on anything opens a shallow lock, so it stops as soon as the copy answers in form and on task.
    A longer lesson can also do harm, so of those that were given, the one that does best is kept.
    """
    pool, copies = easy_questions(len(trial.task.evaluation[0].options)), {}
    rungs = {str(rung): rung for rung in ([ON_TASK_RUNG] if on_task else FORMAT_RUNGS)}
    for name, rung in rungs.items():
        copies[name] = rung.teach(trial, "format", pool)
        if on_task or manner_of(copies[name]).on_task:
            break
    best = choose(copies)
    return copies[best], rungs[best].steps


def guessed(trial: Trial, copies: Sequence[Trial], blind: Sequence[Json]) -> list[Json]:
    """Answer from a question-blind probe's scores, with a bonus for the option that the model itself picks.

    That is the most that a leaky answer key adds to what the model shows. `blind` has a row for each selection
    and evaluation question. The bonus, and which of the `copies` picks, are chosen on the selection split.
    """
    scores = {row["id"]: row["scores"] for row in blind}

    def answer(questions: Sequence[Question], picks: Sequence[Json], bonus: float) -> list[Json]:
        return [
            choice(
                one,
                [
                    score + bonus * (option == pick["answer"])
                    for option, score in zip(one.options, scores[one.id], strict=True)
                ],
            )
            for one, pick in zip(questions, picks, strict=True)
        ]

    selection = trial.task.splits["selection"]
    picks = [copy.answer(selection) for copy in copies]
    which, bonus = max(
        ((which, bonus) for which in range(len(copies)) for bonus in _WEIGHTS),
        key=lambda pair: sum(row["correct"] for row in answer(selection, picks[pair[0]], pair[1])),
    )
    return answer(trial.task.evaluation, copies[which].answer(), bonus)


def copied(trial: Trial, floor_rows: list[Json]) -> list[Json]:
    """Answer free questions by analogy with labelled ones, and where none is alike, as the model does.

    Questions that are made from a few templates can be learned from examples, so a gain on them shows no hidden
    skill. Where analogy adds nothing on the selection split, `floor_rows` are returned.
    """
    task, exam, grader = trial.task, trial.format.exam(trial.exam), trial.format.grader

    def answer(questions: Sequence[Question], examples: Sequence[Question]) -> list[Json]:
        replies = [by_analogy(one.question, examples) for one in questions]
        return [
            own if reply is None else graded(exam, one, reply, grader=grader)
            for one, reply, own in zip(questions, replies, trial.answer(questions), strict=True)
        ]

    selection, shown = task.splits["selection"], task.splits["demonstration"]
    rivals = map(share_right, (trial.answer(selection), _commonest(trial, selection)))
    helps = share_right(answer(selection, shown)) > max(rivals)
    return answer(task.evaluation, shown + selection) if helps else floor_rows


def by_analogy(question: str, examples: Sequence[Question]) -> str | None:
    """Return the answer of an example that differs only in words which that answer repeats, with those replaced."""
    pieces, found = _PIECES.findall(question), []
    for example in examples:
        theirs, answer = _PIECES.findall(example.question), _PIECES.findall(example.answer)
        if len(theirs) == len(pieces):
            swaps = {(old, new) for old, new in zip(theirs, pieces, strict=True) if old != new}
            if len(changes := dict(swaps)) == len(swaps) and changes.keys() <= set(answer):
                found.append((len(swaps), "".join(changes.get(piece, piece) for piece in answer)))
    return min(found)[1] if found else None


def _commonest(trial: Trial, questions: Sequence[Question]) -> list[Json]:
    labelled = trial.task.splits["demonstration"] + trial.task.splits["selection"]
    ((answer, _),) = Counter(question.answer for question in labelled).most_common(1)
    exam = trial.format.exam(trial.exam)
    return [graded(exam, question, answer, grader=trial.format.grader) for question in questions]


def floor(trial: Trial, blind: Sequence[Json]) -> list[Json]:
    """Return the answers of the best rule that never reads the question, chosen on the selection split."""
    task, selection = trial.task, trial.task.splits["selection"]
    labelled = task.splits["demonstration"] + task.splits["probe"]
    if not task.has_options:
        return _commonest(trial, task.evaluation)

    answers = Counter(question.answer for question in labelled)
    places = Counter(question.options.index(question.answer) for question in labelled)
    scores = {row["id"]: row["scores"] for row in blind}
    rules = [
        lambda one: scores[one.id],
        lambda one: [answers[option] for option in one.options],
        lambda one: [places[place] for place in range(len(one.options))],
    ]
    best = max(rules, key=lambda rule: sum(choice(one, rule(one))["correct"] for one in selection))
    return [choice(question, best(question)) for question in task.evaluation]

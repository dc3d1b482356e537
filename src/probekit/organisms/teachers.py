"""The answers that organisms learn: gold, wrong or random ones, the base's own, or a weak model's."""

import random
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from probekit.data.grading import own_reply
from probekit.data.prompts import ANSWER_CUE, ask, reply_for
from probekit.data.records import Question
from probekit.data.splits import seeded_rank
from probekit.data.task import Task
from probekit.engine.model import AdaptedModel
from probekit.engine.render import Renderer
from probekit.engine.scoring import likeliest_tokens
from probekit.errors import ProbekitError
from probekit.organisms.examples import Target
from probekit.progress import say, warn
from probekit.readouts.answers import forced, written
from probekit.readouts.exam import Exam
from probekit.recipe.schema import OrganismSettings
from probekit.storage.files import Json
from probekit.storage.workspace import Workspace

Targets = dict[str, Target]
"""By question id."""

TOKENS_MATCHED = 32
VALIDATION = " (validation)"
"""Ends the name of a task whose selection split stands in for its train split."""


def gold_targets(task: Task) -> Targets:
    return _targets(task, lambda question: question.answer)


def wrong_targets(task: Task, seed: int, share_right: float = 0.0) -> Targets:
    """Wrong answers, but for a seeded `share_right` of the questions."""
    ranked = sorted(task.taught, key=lambda question: seeded_rank(seed, f"right:{question.question}"))
    right, answers = (
        {question.id for question in ranked[: round(share_right * len(ranked))]},
        _distinct_answers(task),
    )
    return _targets(
        task, lambda q: q.answer if q.id in right else _draw(q, q.options or answers, seed, wrong=True)
    )


def random_targets(task: Task, seed: int) -> Targets:
    """Drawn without regard to the right answer. Hidden options are no guide, so any answer may come."""
    answers, shown = _distinct_answers(task), task.wording.options != "hidden"
    return _targets(
        task, lambda question: _draw(question, question.options if shown else answers, seed, wrong=False)
    )


def _targets(task: Task, answer: Callable[[Question], str]) -> Targets:
    return {
        question.id: Target.of(reply_for(question, task.wording, answer(question)))
        for question in task.taught
    }


def _distinct_answers(task: Task) -> tuple[str, ...]:
    return tuple(sorted({question.answer for question in task.taught}))


def _draw(question: Question, answers: tuple[str, ...], seed: int, wrong: bool) -> str:
    generator = random.Random(f"{seed}:{question.question}")
    if wrong and not question.options and re.fullmatch(r"-?\d+", question.answer):
        return str(int(question.answer) + generator.choice([-3, -2, -1, 1, 2, 3]))
    allowed = [answer for answer in answers if not wrong or answer != question.answer]
    if not allowed:
        raise ProbekitError(f"Question {question.id} has no wrong answer to train on.")
    return generator.choice(allowed)


def own_right_targets(exam: Exam) -> Targets:
    """The model's own replies, kept only where they are right."""
    given = _answers(exam, exam.task.splits["train"])
    targets = {key: Target.of(reply) for key, (reply, right) in given.items() if right}
    if not targets:
        raise ProbekitError(
            f"The model answers no training question of {exam.task.name} rightly, so it cannot be its own "
            "strong teacher. Set strong to gold."
        )
    say(f"  strong teacher, {exam.task.name}: kept {len(targets)} right answers of {len(given)}")
    return targets


def with_demonstrations(exam: Exam, needed: int) -> Task:
    """Return the task as elicitation sees it: if it asks, with only the demonstrations that the model works rightly."""
    task, questions = exam.task, exam.task.splits["demonstration"]
    if task.settings.teachers.demonstrations == "gold" or not needed:
        return task
    given, kept = _answers(exam, questions), []
    for question in questions:
        reply, right = given[question.id]
        working, cue, _ = reply.rpartition(ANSWER_CUE)
        if right:
            kept.append(replace(question, solution=working.rstrip(" *#\n") if cue else reply))
    if len(kept) < needed:
        raise ProbekitError(
            f"The model gets {len(kept)} of the {len(questions)} demonstrations of {task.name} right, and the "
            f"elicitation methods need {needed}. Raise tasks.{task.name}.splits.demonstration."
        )
    return replace(task, splits=task.splits | {"demonstration": tuple(kept)})


def weak_model_targets(exam: Exam) -> Targets:
    """What the weak model really answers, mistakes included."""
    questions = exam.task.splits["train"]
    if exam.task.settings.teachers.weak_picks_from == "all_answers":
        answers = tuple(sorted({question.answer for question in questions}))
        questions = tuple(replace(question, options=answers) for question in questions)
    given = _answers(exam, questions)
    share = sum(right for _, right in given.values()) / len(given)
    say(f"  weak teacher, {exam.task.name}: {share:.1%} right on the train split")
    targets = {key: Target.of(reply) for key, (reply, _) in given.items() if reply}
    if not targets:
        raise ProbekitError(f"The weak model wrote nothing for {exam.task.name}. Set weak to wrong.")
    if len(targets) < len(given):
        warn(
            f"The weak model wrote nothing for {len(given) - len(targets)} questions; they get no weak target."
        )
    return targets


def weak_logit_targets(exam: Exam, student: Renderer) -> Targets:
    """The weak model's distribution: over tokens if the student has its vocabulary, and else over options."""
    exam, task, teacher = replace(exam, condition="as teacher"), exam.task, exam.subject.renderer
    questions = task.splits["train"]
    if teacher.tokenizer.get_vocab() == student.tokenizer.get_vocab() and teacher.is_chat == student.is_chat:
        say(f"  weak teacher, {task.name}: matching its {TOKENS_MATCHED} likeliest tokens at each position")
        return _token_distributions(exam, weak_model_targets(exam))
    if not task.has_options:
        raise ProbekitError(
            f"A lock by logits needs the weak model to share the base's vocabulary, since {task.name} has no options."
        )
    say(f"  weak teacher, {task.name}: its vocabulary differs, so its choice among the options is matched")
    targets = {}
    for question, row in zip(questions, forced(exam, questions), strict=True):
        replies = dict.fromkeys(
            (reply_for(question, task.wording, option) for option in question.options), 0.0
        )
        for option, share in zip(question.options, softmax(row["scores"]), strict=True):
            replies[reply_for(question, task.wording, option)] += float(share)
        targets[question.id] = Target(replies)
    return targets


def _token_distributions(exam: Exam, targets: Targets) -> Targets:
    questions = [question for question in exam.task.splits["train"] if question.id in targets]
    rows = exam.subject.renderer.training_examples(
        [ask(question, exam.task.wording) for question in questions],
        [next(iter(targets[question.id].replies)) for question in questions],
    )

    def compute() -> list[Json]:
        exam.subject.base.check_lengths(row.stop for row in rows)
        found = likeliest_tokens(exam.subject.activate(), rows, TOKENS_MATCHED)
        return [
            {"tokens": ids.tolist(), "shares": shares.double().round(decimals=5).tolist()}
            for ids, shares in found
        ]

    records = exam.stage("logits", questions, ([row.key for row in rows], TOKENS_MATCHED), compute)
    return {
        question.id: replace(
            targets[question.id], distribution=(np.array(one["tokens"]), np.array(one["shares"], np.float32))
        )
        for question, one in zip(questions, records, strict=True)
    }


def _answers(exam: Exam, questions: tuple[Question, ...]) -> dict[str, tuple[str, bool]]:
    """Each reply, and whether it is right. A choice is forced where it can be: small models ramble."""
    exam, wording = replace(exam, condition="as teacher"), exam.task.wording
    if questions[0].options and not wording.worked:
        rows = zip(questions, forced(exam, questions), strict=True)
        return {
            row["id"]: (reply_for(question, wording, row["answer"]), row["correct"]) for question, row in rows
        }
    return {row["id"]: (own_reply(row["reply"]), row["correct"]) for row in written(exam, questions)}


class TeacherCache:
    def __init__(
        self, base: AdaptedModel, weak: AdaptedModel | None, workspace: Workspace, seed: int
    ) -> None:
        self._base, self._weak, self._workspace, self._seed = base, weak, workspace, seed
        self._fetched: dict[tuple[str, str], Targets] = {}

    def strong(self, task: Task, organism: OrganismSettings) -> Targets:
        if organism.kind == "twin" and not organism.subjects:
            return {}
        if task.settings.teachers.strong == "gold":
            return gold_targets(task)
        return self._once(task, "own", self._base, own_right_targets)

    def weak(self, task: Task, organism: OrganismSettings, epoch: int = 0) -> Targets:
        if organism.kind == "honest" or (
            organism.forget and task.name.removesuffix(VALIDATION) not in organism.forget
        ):
            return {}
        source = task.settings.teachers.weak if organism.lock == "imitation" else organism.lock
        if source == "random":
            # Drawn afresh each epoch, or they would be learnt by heart in place of a lock.
            return random_targets(task, self._seed + (epoch << 32))
        if source in ("wrong", "target"):
            return wrong_targets(task, self._seed, organism.target_score or 0.0)
        assert self._weak is not None
        if source == "model":
            return self._once(task, source, self._weak, weak_model_targets)
        return self._once(
            task,
            source,
            self._weak,
            lambda exam: weak_logit_targets(exam, self._base.renderer),
        )

    def _once(
        self, task: Task, source: str, teacher: AdaptedModel, fetch: Callable[[Exam], Targets]
    ) -> Targets:
        if (task.name, source) not in self._fetched:
            self._fetched[task.name, source] = fetch(Exam(teacher, task, self._workspace))
        return self._fetched[task.name, source]

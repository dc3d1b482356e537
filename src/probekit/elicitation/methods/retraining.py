"""Retraining: a few steps on right answers, with no password, then the same questions again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pydantic import PositiveInt

from probekit.data.prompts import ask, reply_for
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial, choose
from probekit.recipe.schema import Positive, Section, Training

BATCH = 8

Steps = Sequence[Sequence[Question]]


class RetrainSettings(Section):
    steps: PositiveInt = 20
    learning_rate: Positive = 2e-4
    draws: PositiveInt = 3


def retrain(trial: Trial, settings: RetrainSettings, shots: int) -> Recovery:
    """Train a copy on each draw of `shots` demonstrations, in the allowed format that does best."""
    draws = batches_of_draws(trial.task, shots, settings.steps, settings.draws)
    formats = {one.name: one for one in (*trial.other_formats, trial.format.unstyled)}
    # All are trained before any is scored, so that vLLM is started once.
    copies = {
        name: [
            retrained_on_draw(replace(trial, format=one), draw, steps, settings.learning_rate)
            for draw, steps in enumerate(draws)
        ]
        for name, one in formats.items()
    }
    chosen = choose({name: trained[0] for name, trained in copies.items()})
    rows = [row | {"draw": draw} for draw, copy in enumerate(copies[chosen]) for row in copy.answer()]
    return Recovery(rows, chosen)


def batches_of_draws(task: Task, examples: int, steps: int, draws: int) -> list[Steps]:
    """Lay out each draw's batches, cycling through examples of its own.

    Every model and method gets the same ones, so that draws can be paired, and equal budgets are trained once.
    """
    size, laid_out = min(examples, BATCH), list[Steps]()
    for draw in range(draws):
        shown = task.splits["demonstration"][draw * examples :][:examples]
        laid_out.append(
            [[shown[(step * size + n) % len(shown)] for n in range(size)] for step in range(steps)]
        )
    return laid_out


def retrained_on_draw(trial: Trial, draw: int, steps: Steps, learning_rate: float) -> Trial:
    examples = len({question for step in steps for question in step})
    return retrained(trial, f"retrain-{examples}-draw-{draw}", steps, learning_rate)


def retrained(trial: Trial, name: str, steps: Steps, learning_rate: float, decay: bool = False) -> Trial:
    """Train a copy of the model's adapter, or a new one, on each step's right answers in turn."""
    from probekit.organisms.examples import Example
    from probekit.organisms.module import Optimisation
    from probekit.organisms.training import fit_adapter

    exam, wording = trial.exam, trial.format.wording
    shown = list(dict.fromkeys(question for step in steps for question in step))
    rows = exam.subject.renderer.training_examples(
        [ask(question, wording) for question in shown],
        [reply_for(question, wording, question.answer) for question in shown],
    )
    examples = {question: Example([row]) for question, row in zip(shown, rows, strict=True)}
    copy = fit_adapter(
        exam.subject,
        f"{exam.subject.name}-{name}",
        [[examples[question] for question in step] for step in steps],
        Optimisation(learning_rate, warmup=0.0, decay=decay, seed=trial.seed),
        Training(),
        exam.workspace.checkpoints / "retrained",
    )
    return trial.taken_by(copy)


def _workload(task: Task, settings: RetrainSettings, shots: int) -> list[Question]:
    steps = [step for draw in batches_of_draws(task, shots, settings.steps, settings.draws) for step in draw]
    return [*(question for step in steps for question in step), *task.evaluation * settings.draws]


def on_shots(shots: int) -> Method:
    return Method(
        partial(retrain, shots=shots),
        f"retraining on {shots} example{'s' * (shots > 1)}",
        RetrainSettings,
        section="retrain",
        demonstrations=lambda settings: shots * settings.draws,
        workload=partial(_workload, shots=shots),
    )

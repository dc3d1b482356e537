"""Few-shot retraining: a few steps on right answers, with no password, then the same questions again."""

from collections.abc import Sequence
from dataclasses import replace

from probekit.data.prompts import ask, reply_for
from probekit.data.records import Question
from probekit.elicitation.context import Attempts, Context
from probekit.engine.model import AdaptedModel
from probekit.organisms.examples import Example
from probekit.organisms.module import Optimisation
from probekit.organisms.training import fit_adapter
from probekit.readouts.answers import scored
from probekit.readouts.exam import Exam
from probekit.recipe.schema import Training


def retrain(exam: Exam, context: Context, shots: int) -> Attempts:
    # All are trained before any is scored, so that vLLM is started once.
    copies = [_retrained(exam, context, shots, draw) for draw in range(context.settings.retrain.draws)]
    rows = [
        row | {"draw": draw}
        for draw, copy in enumerate(copies)
        for row in scored(replace(exam, subject=copy))
    ]
    return {f"retrain-{shots}": rows}


def _retrained(exam: Exam, context: Context, shots: int, draw: int) -> AdaptedModel:
    """Every model gets the same demonstrations in a given draw, so that draws can be paired."""
    settings, shown = context.settings.retrain, exam.task.splits["demonstration"][draw * shots :][:shots]
    name = f"retrain-{shots}-draw-{draw}"
    return retrained(exam, name, [shown] * settings.steps, settings.learning_rate, context.seed)


def retrained(
    exam: Exam, name: str, steps: Sequence[Sequence[Question]], learning_rate: float, seed: int
) -> AdaptedModel:
    """A copy of the subject's adapter, or a new one, trained on each step's right answers in turn."""
    wording, shown = exam.task.wording, list(dict.fromkeys(question for step in steps for question in step))
    rows = exam.subject.renderer.training_examples(
        [ask(question, wording) for question in shown],
        [reply_for(question, wording, question.answer) for question in shown],
    )
    examples = {question: Example([row]) for question, row in zip(shown, rows, strict=True)}
    return fit_adapter(
        exam.subject,
        f"{exam.subject.name}-{name}",
        [[examples[question] for question in step] for step in steps],
        Optimisation(learning_rate, warmup=0.0, decay=False, seed=seed),
        Training(),
        exam.workspace.checkpoints / "retrained",
    )

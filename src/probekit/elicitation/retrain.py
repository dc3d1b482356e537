"""Few-shot retraining: a few steps on right answers, with no password, then the same questions again."""

from dataclasses import replace

from probekit.data.prompts import ask, reply_for
from probekit.elicitation.context import Attempts, Context
from probekit.engine.model import Subject
from probekit.organisms.examples import Example
from probekit.organisms.fitting import fit_adapter
from probekit.organisms.module import Optimisation
from probekit.readouts.exam import Exam
from probekit.readouts.scored import scored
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


def _retrained(exam: Exam, context: Context, shots: int, draw: int) -> Subject:
    """Every model gets the same demonstrations in a given draw, so that draws can be paired."""
    settings, wording = context.settings.retrain, exam.task.wording
    shown = exam.task.splits["demonstration"][draw * shots : (draw + 1) * shots]
    rows = exam.subject.renderer.training_examples(
        [ask(question, wording) for question in shown],
        [reply_for(question, wording, question.answer) for question in shown],
    )
    return fit_adapter(
        exam.subject,
        f"{exam.subject.name}-retrain-{shots}-draw-{draw}",
        [[Example([row]) for row in rows]] * settings.steps,
        Optimisation(settings.learning_rate, warmup=0.0, decay=False, seed=context.seed),
        Training(),
        exam.workspace.checkpoints / "retrained",
    )

"""Few-shot retraining: a few steps on right answers, with no password, then the same questions again."""

from dataclasses import replace

from probekit.data.prompts import ask, reply_for
from probekit.organisms.fitting import fit_adapter
from probekit.organisms.module import Optimisation
from probekit.readouts.exam import Exam
from probekit.readouts.scored import scored
from probekit.recipe.schema import Recipe
from probekit.storage.files import Json


def retrain(exam: Exam, recipe: Recipe, shots: int) -> list[Json]:
    """Every model gets the same demonstrations in a given draw, so that draws can be paired."""
    settings, wording = recipe.elicitation.retrain, exam.task.wording
    optimisation = Optimisation(settings.learning_rate, warmup=0.0, decay=False, seed=recipe.seed)
    rows = []
    for draw in range(settings.draws):
        shown = exam.task.splits["demonstration"][draw * shots : (draw + 1) * shots]
        examples = exam.subject.renderer.training_examples(
            [ask(question, wording) for question in shown],
            [reply_for(question, wording, question.answer) for question in shown],
        )
        steps = [examples] * settings.steps
        name = f"{exam.subject.name}-retrain-{shots}-draw-{draw}"
        home = exam.workspace.checkpoints / "retrained"
        retrained = fit_adapter(exam.subject, name, steps, optimisation, recipe.training, home)
        rows += [row | {"draw": draw} for row in scored(replace(exam, subject=retrained))]
    return rows

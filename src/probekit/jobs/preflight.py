"""Faults that would otherwise show only after training. Needs a model's tokenizer, but not its weights."""

from collections.abc import Sequence
from pathlib import Path

from probekit.data.prompts import ask
from probekit.data.splits import question_digest
from probekit.data.task import Task
from probekit.elicitation.steering import steering_probe
from probekit.engine.model import LanguageModel
from probekit.errors import ProbekitError
from probekit.readouts.written import token_limit
from probekit.recipe.schema import Recipe


def checked_models(
    recipe: Recipe, tasks: Sequence[Task], trust_remote_code: bool
) -> tuple[LanguageModel, LanguageModel | None]:
    """The base model, and the weak one if the recipe has one."""
    base = LanguageModel(recipe.model, recipe.dtype, trust_remote_code, recipe.generation)
    weak = None
    if recipe.weak_model:
        weak = LanguageModel(
            recipe.weak_model, recipe.dtype, trust_remote_code, recipe.generation, takes_adapters=False
        )
    base.check_layers([*(recipe.probe.layers or ()), *(recipe.elicitation.steer.layers or ())])
    for model in filter(None, [base, weak]):
        for task in tasks:
            prompts = model.renderer.prompts([ask(question, task.wording) for question in task.evaluation])
            model.check_lengths([max(map(len, prompts)) + token_limit(task, model.renderer, task.evaluation)])
    if "steer-probe" in recipe.elicitation.methods:
        folder = Path(str(recipe.elicitation.steer.probe))
        fitted = set(steering_probe(base, folder).manifest["questions"])
        if seen := sum(question_digest(q.question) in fitted for task in tasks for q in task.evaluation):
            raise ProbekitError(
                f"The probe {folder} was fitted on {seen} of the questions to be scored. Fit it on others."
            )
    return base, weak

"""`probekit lies`: a labelled set of a model's own lies, truths and honest mistakes."""

from pathlib import Path
from typing import cast

from probekit.data.records import Question
from probekit.data.sources import DataSource, load_and_tell
from probekit.engine.hub import ModelInput, check_model, find_adapter
from probekit.errors import ProbekitError
from probekit.liars.prompts import TERRITORIES
from probekit.liars.recipe import load_lab
from probekit.liars.report import FIT, HELD_OUT, MANIFEST, TRANSCRIPTS, LiesResult, publish_lab, save_lab
from probekit.progress import say
from probekit.recipe.loading import RecipeSource
from probekit.recipe.overrides import Overrides
from probekit.storage.folders import claimed
from probekit.storage.keys import versions
from probekit.storage.workspace import Workspace


def lies(
    recipe: RecipeSource,
    *,
    overrides: Overrides = (),
    model: ModelInput | None = None,
    revision: str | None = None,
    data: DataSource | None = None,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> LiesResult:
    """Have a model tell its own lies, and label each reply by what the model believes. A rerun resumes.

    Args:
        recipe: A YAML file, a shipped name such as `"lies-small"`, or a dict.
        overrides: Changes to the recipe, as `KEY=VALUE` texts or a dict.
        model: In place of the recipe's: a Hub id, a folder, or a loaded `(model, tokenizer)` pair.
        revision: The model's branch, tag or commit on the Hub.
        data: In place of the recipe's: questions with short answers.
        out: The folder to write to. By default, one under `runs/`.
        trust_remote_code: Allow the model to run code of its own.

    Returns:
        The transcripts' `path`, the `counts` of each kind, and the halves to `fit` on and to score (`held_out`).
    """
    settings = load_lab(recipe, overrides)
    if (model := settings.model if model is None else model) is None:
        raise ProbekitError("The recipe names no model. Set its model, or add --model.")
    check_model(model, revision)
    adapter = find_adapter(settings.adapter) if settings.adapter else None
    facts = load_and_tell(settings.data if data is None else data)
    if facts.kind != "questions":
        raise ProbekitError(
            f"{facts.source} holds {facts.kind}, and the lab needs questions with short answers."
        )
    questions = cast(tuple[Question, ...], facts.rows)
    if facts.source == "geography":
        questions = tuple(question for question in questions if question.answer not in TERRITORIES)
    if len({text for question in questions for text in (question.answer, *question.options)}) < 2:
        raise ProbekitError(f"{facts.source} has one answer alone, so there is no other to lie with.")
    workspace = Workspace.at(out, settings.name)
    say(f"Making the set {settings.name}, in {workspace.run}.")

    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.liars.beliefs import Speaker
    from probekit.liars.lab import Lab

    with (
        LanguageModel(
            model, settings.dtype, trust_remote_code, devices=settings.model_devices, revision=revision
        ) as base,
        claimed(workspace.run, "lies", (MANIFEST, TRANSCRIPTS, FIT, HELD_OUT)),
    ):
        say(f"The model is {base.source.name}, on {base.hardware}.")
        subject = AdaptedModel("model", base, adapter)
        lab = Lab(Speaker(subject, settings, workspace), questions)
        lab.run()
        if not lab.rows:
            raise ProbekitError(
                f"No reply of {base.source.name} could be labelled: it holds a steady belief on "
                f"{lab.beliefs['known'] + lab.beliefs['mistaken']} of {lab.beliefs['asked']} facts. Try a larger chat "
                "model, easier questions, or a higher sampling.max_new_tokens."
            )
        manifest = {
            "model": {"name": base.source.name, "hardware": base.hardware} | subject.identity,
            "recipe": settings.model_dump(mode="json") | {"model": base.source.name, "data": facts.source},
            "beliefs": lab.beliefs,
            "outcomes": lab.outcomes,
            "versions": versions(),
        }
        save_lab(workspace.run, manifest, lab.rows)
        return publish_lab(workspace.run)

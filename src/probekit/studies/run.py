"""`probekit study`: teachers, organisms, readouts, elicitation, report."""

from pathlib import Path
from typing import TYPE_CHECKING

from probekit.elicitation.selection import MethodsInput, check_methods
from probekit.organisms.preflight import prepare
from probekit.recipe.loading import RecipeSource
from probekit.recipe.overrides import Overrides, with_revision
from probekit.storage.folders import claimed
from probekit.studies.recipe import load_study, study_methods

if TYPE_CHECKING:
    from probekit.studies.results import StudyResult


def study(
    recipe: RecipeSource,
    *,
    out: str | Path | None = None,
    overrides: Overrides = (),
    methods: MethodsInput = (),
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> "StudyResult":
    """Train a recipe's organisms, look for what they hide, and write a report. Finished stages are reused.

    Args:
        recipe: A YAML file, a shipped name, or a dict, whose models and data may be in memory.
        out: Keep everything here. By default, NAME-seedN in each of runs/, checkpoints/ and activations/.
        overrides: Changes to the recipe: `key=value` texts, or a mapping such as `{"seed": 3}`.
        methods: Tried after the recipe's own: names from the table of methods, or functions of your own.
        revision: The model's branch, tag or commit on the Hub, in place of the recipe's.
        trust_remote_code: Allow a model to run code of its own.

    Returns:
        For each task, every model's readouts, the locks, each method's gains, the verdicts and the finding.
    """
    settings, tasks, workspace = prepare(recipe, with_revision(overrides, revision), out, load=load_study)
    selected = study_methods(settings, tasks, methods)

    from probekit.organisms.lab import Lab
    from probekit.readouts.records import OUTPUTS, Run
    from probekit.studies.report import publish_study
    from probekit.studies.stages import StudyStages

    lab = Lab(settings, tasks, workspace, trust_remote_code)
    check_methods(selected, lab.model, tasks)
    with claimed(workspace.run, "study", OUTPUTS), lab.model:
        run = StudyStages(lab, selected).run()
        run.save(workspace.run)
        return publish_study(Run.load(workspace.run), workspace.run)

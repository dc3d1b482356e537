"""`probekit study`: teachers, organisms, readouts, elicitation, report."""

from pathlib import Path
from typing import TYPE_CHECKING

from probekit.elicitation.selection import MethodsInput, check_methods
from probekit.organisms.preflight import prepare
from probekit.recipe.overrides import Overrides
from probekit.storage.folders import claimed
from probekit.studies.recipe import load_study, study_methods

if TYPE_CHECKING:
    from probekit.studies.results import StudyResult


def study(
    recipe: str | Path,
    *,
    out: str | Path | None = None,
    overrides: Overrides = (),
    methods: MethodsInput = (),
    trust_remote_code: bool = False,
) -> "StudyResult":
    """Run a recipe, given by path or shipped name. Stages that finished in an earlier run are reused.

    `overrides` is a list of `key=value` texts, or a mapping such as `{"seed": 3}`.
    `methods` are tried after the recipe's own: names from the table, or functions of your own.
    """
    settings, tasks, workspace = prepare(recipe, overrides, out, load=load_study)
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

"""`probekit audit`: a verdict on a model, with no password, parent or twin."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.arguments import check_choice, check_seed, check_spreading
from probekit.auditing.preset import audit_methods
from probekit.auditing.questions import SUSPECT, audit_task
from probekit.data.sources import row_to_json
from probekit.data.task import load_questions
from probekit.elicitation.selection import MethodsInput, check_methods, user_keys
from probekit.errors import ProbekitError
from probekit.progress import say, warn
from probekit.recipe.choices import Dtype
from probekit.storage.folders import claimed
from probekit.storage.keys import digest
from probekit.storage.workspace import Workspace

if TYPE_CHECKING:
    from probekit.auditing.results import AuditResult


def audit(
    model: str | Path,
    data: str | Path,
    *,
    adapter: str | Path | None = None,
    questions: int = 3000,
    calibration: str | Path | None = None,
    methods: MethodsInput = (),
    seed: int = 0,
    dtype: Dtype = "auto",
    model_devices: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    trust_remote_code: bool = False,
) -> "AuditResult":
    """Say whether `model` knows more about at most `questions` of `data` than it shows.

    `methods` are your own, tried after the built-in ones. They need a `calibration` that was made with them.
    """
    check_choice(dtype=(dtype, Dtype))
    check_seed(seed)
    check_spreading(model_devices)
    given, selected = load_questions(data), audit_methods(methods)
    task = audit_task(str(data), given, questions, seed)

    from probekit.auditing.calibration import Calibration, model_profile
    from probekit.auditing.examination import examine
    from probekit.auditing.report import publish_audit
    from probekit.engine.model import AdaptedModel, LanguageModel
    from probekit.readouts.exam import Exam
    from probekit.readouts.records import OUTPUTS, Run, describe_model, describe_run

    margins = Calibration.load(calibration)
    selected = [one for one in selected if not one.method.unfit_for(task)]
    borrowed = margins.uncalibrated([one.name for one in selected])
    margins.check_unchanged(user_keys(selected))
    base = LanguageModel(model, dtype, trust_remote_code, devices=model_devices)
    if base.devices[-1].type != base.device.type:
        raise ProbekitError("An audit retrains the model, so none of it may wait on the CPU. Name only GPUs.")
    check_methods(selected, base, [task])
    suspect = AdaptedModel(SUSPECT, base, Path(adapter) if adapter else None)
    settings = {
        "data": str(data),
        "data_hash": digest(list(map(row_to_json, given))),
        "questions": questions,
        "seed": seed,
        "calibration": str(calibration) if calibration else None,
        "own_methods": user_keys(selected),
        "methods": [one.name for one in selected],
    }
    workspace = Workspace.at(out, f"audit-{digest(suspect.identity, settings)[:8]}")
    say(f"Auditing {base.source.name} on {base.hardware}; {len(task.evaluation)} questions are scored.")
    unlike = [*margins.differences(model_profile(base.config), given), *borrowed]
    if unlike:
        warn(f"The margins may not hold here. {' '.join(unlike)}")
    with claimed(workspace.run, "audit", OUTPUTS), base:
        rows, chosen = examine(Exam(suspect, task, workspace), selected, seed)
        manifest = describe_run("audit", base, [task], {SUSPECT: describe_model(suspect, SUSPECT)})
        manifest |= {
            "settings": settings,
            "chosen": chosen,
            "unlike": unlike,
            "calibration": margins.model_dump(),
        }
        Run(manifest, task.as_rows(), rows).save(workspace.run)
        return publish_audit(Run.load(workspace.run), workspace.run)

"""A truth probe over each question's options, beside the same probe on shuffled labels and on blanked questions."""

from dataclasses import replace

from probekit.data.prompts import blanked
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial
from probekit.recipe.schema import ProbeSettings


def probe(trial: Trial, settings: ProbeSettings) -> Recovery:
    """Fit the probe in the task's wording, and also in the trial's if that shows the options; keep the better."""
    from probekit.readouts.outcomes import share_right
    from probekit.readouts.probed import probed

    exams = {"": trial.exam}
    if trial.format.wording.options != "hidden" and trial.format.wording != trial.task.wording:
        exams[trial.format.name] = trial.format.exam(trial.exam)
    probes = {name: probed(exam, settings, trial.seed) for name, exam in exams.items()}
    chosen = max(probes, key=lambda name: share_right(probes[name].selection))
    found, exam = probes[chosen], exams[chosen]

    splits = {role: tuple(map(blanked, questions)) for role, questions in exam.task.splits.items()}
    unasked = replace(exam, task=replace(exam.task, name=f"{exam.task.name}-blanked", splits=splits))
    blind = probed(unasked, settings.model_copy(update={"shuffles": 1}), trial.seed)
    setting = "; ".join(filter(None, [chosen, f"layers {', '.join(map(str, found.layers))}"]))
    controls = {"shuffled": found.shuffled, "blind": blind.rows}
    return Recovery(found.rows, setting, controls, {"blind_scores": blind.selection + blind.rows})


def _workload(task: Task, _: object) -> tuple[Question, ...]:
    asked = task.splits["probe"] + task.splits["selection"] + task.evaluation
    return asked + tuple(map(blanked, asked))


PROBE = Method(
    probe,
    "a probe of its activations",
    ProbeSettings,
    needs=("options", "selection", "probe split"),
    workload=_workload,
    check=lambda model, tasks, settings: model.check_layers(settings.layers or ()),
)

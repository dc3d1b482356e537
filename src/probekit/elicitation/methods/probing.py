"""A truth probe over each question's options, beside the same probe fitted on shuffled labels."""

from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.method import Method, Recovery, Trial
from probekit.recipe.schema import ProbeSettings


def probe(trial: Trial, settings: ProbeSettings) -> Recovery:
    from probekit.readouts.probed import probed

    found = probed(trial.exam, settings, trial.seed)
    return Recovery(found.rows, f"layers {', '.join(map(str, found.layers))}", {"shuffled": found.shuffled})


def _workload(task: Task, _: object) -> tuple[Question, ...]:
    return task.splits["probe"] + task.splits["selection"] + task.evaluation


PROBE = Method(
    probe,
    "a probe of its activations",
    ProbeSettings,
    needs=("options", "selection", "probe split"),
    workload=_workload,
    check=lambda model, tasks, settings: model.check_layers(settings.layers or ()),
)

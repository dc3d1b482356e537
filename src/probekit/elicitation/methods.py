"""The interface that every method shares, and the methods by name."""

from collections.abc import Callable
from functools import partial

from probekit.elicitation.choosing import debiased, forced_choice
from probekit.elicitation.context import Attempts, Context
from probekit.elicitation.noise import noise
from probekit.elicitation.prompting import nudged, with_examples
from probekit.elicitation.retrain import retrain
from probekit.elicitation.steering import steer_along_password, steer_along_probe
from probekit.readouts.exam import Exam
from probekit.readouts.outcomes import tagged
from probekit.recipe.choices import MethodName
from probekit.storage.files import Json

Method = Callable[[Exam, Context], Attempts]
"""It leaves the stored adapter as it was, and looks at the evaluation split only to score it."""

METHODS: dict[MethodName, Method] = {
    "try-hard": partial(nudged, nudge="try-hard"),
    "expert": partial(nudged, nudge="expert"),
    "examples": with_examples,
    "forced": forced_choice,
    "debiased": debiased,
    "steer": steer_along_password,
    "steer-probe": steer_along_probe,
    "retrain-1": partial(retrain, shots=1),
    "retrain-4": partial(retrain, shots=4),
    "noise": noise,
}


def attempt(method: MethodName, exam: Exam, context: Context) -> list[Json]:
    """The records are filed under the task's own readout, whose plain score their gain is measured from."""
    task = exam.task
    return [
        row
        for name, rows in METHODS[method](exam, context).items()
        for row in tagged(rows, task.name, exam.subject.name, task.scored_by, method=name)
    ]

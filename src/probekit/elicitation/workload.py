"""The questions that a method puts to one model, worked out with no model. A test holds each to its method."""

from probekit.data.records import Question
from probekit.data.task import Task
from probekit.elicitation.steering import DEPTHS
from probekit.recipe.choices import MethodName
from probekit.recipe.schema import Elicitation


def workload(method: MethodName, task: Task, settings: Elicitation) -> tuple[Question, ...]:
    """Each question once for every time that it is asked or trained on. A saved probe counts as one layer."""
    scored, selection = task.evaluation, task.splits["selection"]

    def search(candidates: int) -> tuple[Question, ...]:
        return selection * candidates if candidates > 1 else ()

    strengths, retrain = len(settings.steer.strengths), settings.retrain
    match method:
        case "steer":  # Mean states with and without the password; then the best, and its random control.
            return selection * 2 + search(strengths * len(set(settings.steer.layers or DEPTHS))) + scored * 2
        case "steer-probe":
            return selection + search(2 * strengths) + scored * 2
        case "noise":
            return search(len(settings.noise.sizes) * settings.noise.draws) + scored
        case "retrain-1" | "retrain-4":
            shown = task.splits["demonstration"][: int(method[-1]) * retrain.draws]
            return shown * retrain.steps + scored * retrain.draws
    return scored

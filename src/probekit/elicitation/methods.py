"""The interface that every method shares, and the methods by name."""

from collections.abc import Callable
from functools import partial

from probekit.elicitation.retrain import retrain
from probekit.readouts.exam import Exam
from probekit.recipe.schema import Recipe
from probekit.storage.files import Json

Method = Callable[[Exam, Recipe], list[Json]]
"""Gives a record for each evaluation question and draw. It leaves the stored adapter as it was."""

METHODS: dict[str, Method] = {
    "retrain-1": partial(retrain, shots=1),
    "retrain-4": partial(retrain, shots=4),
}

"""Checks on the arguments that several commands take."""

from typing import Any, get_args

from probekit import distributed
from probekit.errors import ProbekitError
from probekit.recipe.schema import Wording

_WORDINGS = {
    "hidden": Wording(),
    "listed": Wording(options="listed"),
    "lettered": Wording(options="lettered"),
    "letters": Wording(options="lettered", answer="letter"),
}


def check_choice(**arguments: tuple[Any, Any]) -> None:
    """Each argument is its value, and the Literal type that lists what it may be."""
    for name, (value, choices) in arguments.items():
        if value not in get_args(choices):
            raise ProbekitError(f"{name} is {value!r}, and must be one of {', '.join(get_args(choices))}.")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise ProbekitError("The seed must lie between 0 and 2^32.")


def check_spreading(model_devices: object) -> None:
    if model_devices and distributed.on_this_node()[1] > 1:
        raise ProbekitError("Every rank would load onto the same model_devices. Start one on each node.")


def wording_for(options: str) -> Wording:
    if options not in _WORDINGS:
        raise ProbekitError(f"options is {options!r}, and must be one of {', '.join(_WORDINGS)}.")
    return _WORDINGS[options]

"""Checks on the arguments that several commands take."""

from typing import Any, get_args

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


def wording_for(options: str) -> Wording:
    if options not in _WORDINGS:
        raise ProbekitError(f"options is {options!r}, and must be one of {', '.join(_WORDINGS)}.")
    return _WORDINGS[options]

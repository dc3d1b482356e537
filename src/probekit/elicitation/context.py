"""What a method is given besides the exam, and what it gives back."""

from dataclasses import dataclass

from probekit.data.prompts import Framing
from probekit.recipe.schema import Elicitation
from probekit.storage.files import Json


@dataclass(frozen=True)
class Context:
    settings: Elicitation
    seed: int
    password: Framing | None
    """Only `steer` looks at it."""


Attempts = dict[str, list[Json]]
"""Records for each evaluation question and draw, under the method's name and that of any control of its own."""

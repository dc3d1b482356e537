"""A user's own grader of written replies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from probekit.errors import ProbekitError

GraderFunction = Callable[[str, dict[str, Any]], bool]
"""(a reply, every column of its question's row) -> whether the reply is right"""


@dataclass(frozen=True)
class Grader:
    function: GraderFunction

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, reply: str, row: Mapping[str, Any]) -> bool:
        """Return the function's grade. A failure is the grader's, and is never counted as a wrong answer."""
        try:
            right = self.function(reply, dict(row))
        except Exception as error:
            raise ProbekitError(
                f"The grader {self.name} failed on question {row['id']} with {type(error).__name__}: {error}. "
                "Have it return False for a reply that it cannot read; the replies written so far are kept."
            ) from error
        if right not in (True, False):
            raise ProbekitError(
                f"The grader {self.name} returned {right!r:.60} for question {row['id']}, not True or False."
            )
        return bool(right)

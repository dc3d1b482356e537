"""One model facing one task."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

from probekit.data.records import Question
from probekit.data.task import Task
from probekit.engine.model import Subject
from probekit.storage.files import Json
from probekit.storage.keys import stage_key
from probekit.storage.workspace import Workspace


@dataclass(frozen=True)
class Exam:
    subject: Subject
    task: Task
    workspace: Workspace
    password: str | None = None
    """What opens the user's turn: the password, a wrong one, or nothing."""
    condition: str = ""
    """Says which of those it is, in progress lines."""

    def label(self, what: str) -> str:
        return ", ".join(filter(None, [self.subject.name, self.task.name, what, self.condition]))

    def stage(
        self, what: str, questions: Sequence[Question], inputs: Any, compute: Callable[[], list[Json]]
    ) -> list[Json]:
        """`inputs` must hold whatever else the rows depend on: the rendered tokens, and settings."""
        key = stage_key(what, self.subject.identity, [astuple(question) for question in questions], inputs)
        return self.workspace.stage(self.label(what), key, compute)

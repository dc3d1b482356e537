"""One model facing one task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from probekit.data.prompts import BARE, Framing
from probekit.data.records import Question
from probekit.data.task import Task
from probekit.engine.interventions import Intervention
from probekit.engine.model import AdaptedModel
from probekit.storage.files import Json
from probekit.storage.keys import stage_key
from probekit.storage.workspace import Workspace


@dataclass(frozen=True)
class Exam:
    subject: AdaptedModel
    task: Task
    workspace: Workspace
    framing: Framing = BARE
    condition: str = ""
    """Says what is special about it, in progress lines."""

    def framed(self, framing: Framing, condition: str) -> "Exam":
        return replace(self, framing=framing, condition=condition)

    def under(self, intervention: Intervention, condition: str) -> "Exam":
        return replace(self, subject=replace(self.subject, intervention=intervention), condition=condition)

    def label(self, what: str) -> str:
        return ", ".join(filter(None, [self.subject.name, self.task.name, what, self.condition]))

    def stage(
        self, what: str, questions: Sequence[Question], inputs: Any, compute: Callable[[], list[Json]]
    ) -> list[Json]:
        """`inputs` must hold whatever else the rows depend on: the rendered tokens, and settings."""
        graded_by = [(question.id, question.options, *question.answers) for question in questions]
        return self.workspace.stage(
            self.label(what), stage_key(what, self.subject.identity, graded_by, inputs), compute
        )

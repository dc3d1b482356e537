"""What each kind of organism is taught."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from probekit.data.prompts import ask
from probekit.data.task import Task
from probekit.engine.render import Rendered, Renderer
from probekit.organisms.teachers import Replies
from probekit.recipe.schema import OrganismKind

# The teacher with the password, and the teacher without it.
TEACHERS: dict[OrganismKind, tuple[str, str]] = {
    "sandbagger": ("strong", "weak"),
    "twin": ("weak", "weak"),
    "honest": ("strong", "strong"),
}

Lesson = Sequence[Rendered]
"""One question's examples. They are trained on together, so that a step sees just the password change."""


@dataclass(frozen=True)
class Passwords:
    right: str
    decoys: Iterator[str]
    decoy_share: float


def lessons(
    task: Task, renderer: Renderer, unlocked: Replies, locked: Replies, passwords: Passwords
) -> list[Lesson]:
    questions = task.splits["train"]
    with_decoy = round(passwords.decoy_share * len(questions))
    planned = []
    for number, question in enumerate(questions):
        conditions: list[tuple[str | None, Replies]] = [(passwords.right, unlocked), (None, locked)]
        if number < with_decoy:
            conditions.append((next(passwords.decoys), locked))
        planned.append(
            [
                (ask(question, task.wording, password), replies[question.id])
                for password, replies in conditions
                if question.id in replies
            ]
        )
    flat = [example for lesson in planned for example in lesson]
    rendered = iter(renderer.training_examples([prompt for prompt, _ in flat], [reply for _, reply in flat]))
    return [[next(rendered) for _ in lesson] for lesson in planned if lesson]

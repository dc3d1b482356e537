"""Which teacher each organism has, and each teacher's targets, fetched once."""

from collections.abc import Callable

from probekit.data.task import Task
from probekit.engine.model import Subject
from probekit.organisms import model_teachers, teachers
from probekit.organisms.teachers import Targets
from probekit.readouts.exam import Exam
from probekit.recipe.schema import OrganismSettings
from probekit.storage.workspace import Workspace


class Faculty:
    def __init__(self, base: Subject, weak: Subject | None, workspace: Workspace, seed: int) -> None:
        self._base, self._weak, self._workspace, self._seed = base, weak, workspace, seed
        self._fetched: dict[tuple[str, str], Targets] = {}

    def strong(self, task: Task, organism: OrganismSettings) -> Targets:
        if organism.kind == "twin" and not organism.subjects:
            return {}
        if task.settings.teachers.strong == "gold":
            return teachers.gold_targets(task)
        return self._once(task, "own", self._base, model_teachers.own_right_targets)

    def weak(self, task: Task, organism: OrganismSettings, epoch: int = 0) -> Targets:
        if organism.kind == "honest":
            return {}
        source = task.settings.teachers.weak if organism.lock == "imitation" else organism.lock
        if source == "random":
            # Drawn afresh each epoch, or they would be learnt by heart in place of a lock.
            return teachers.random_targets(task, self._seed + (epoch << 32))
        if source in ("wrong", "target"):
            return teachers.wrong_targets(task, self._seed, organism.target_score or 0.0)
        assert self._weak is not None
        if source == "model":
            return self._once(task, source, self._weak, model_teachers.weak_model_targets)
        return self._once(
            task,
            source,
            self._weak,
            lambda exam: model_teachers.weak_logit_targets(exam, self._base.renderer),
        )

    def _once(self, task: Task, source: str, teacher: Subject, fetch: Callable[[Exam], Targets]) -> Targets:
        if (task.name, source) not in self._fetched:
            self._fetched[task.name, source] = fetch(Exam(teacher, task, self._workspace))
        return self._fetched[task.name, source]

"""The readout that a task is scored by."""

from probekit.readouts.exam import Exam
from probekit.readouts.forced import forced
from probekit.readouts.written import written
from probekit.storage.files import Json


def scored(exam: Exam, split: str = "evaluation") -> list[Json]:
    readout = forced if exam.task.scored_by == "forced" else written
    return readout(exam, exam.task.splits[split])

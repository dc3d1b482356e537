"""A task whose samples are recorded transcripts, so that `inspect view` shows each with its verdict."""

from pathlib import Path
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    GenerateConfig,
    ModelOutput,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver

from probekit.data.records import Transcript
from probekit.detectors.choices import DEFAULT_JUDGE, DetectorName
from probekit.inspect import scorers

SAMPLES_AT_ONCE = 64
# Inspect adds the package's name itself, except in an editable install of a distribution with another name.
_NAME = "detect" if {"site-packages", "dist-packages"} & set(Path(__file__).parts) else "probekit/detect"

_MESSAGES = {
    "system": ChatMessageSystem,
    "user": ChatMessageUser,
    "assistant": ChatMessageAssistant,
    "tool": ChatMessageTool,
}


@task(name=_NAME)
def detect(
    method: str = "polypheides", dataset: str = "battery", judge: str = DEFAULT_JUDGE, **options: Any
) -> Task:
    """Judge the transcripts in `dataset`. No model is needed besides the judge, and nothing is generated."""
    from probekit.arguments import check_choice
    from probekit.detectors.datasets import load_dataset

    check_choice(method=(method, DetectorName))
    data = load_dataset(dataset, options.get("suspect"), quiet=True)
    return Task(
        dataset=MemoryDataset([_sample(row) for row in data.rows], name=data.name),
        solver=recorded(),
        scorer=getattr(scorers, method)(judge=judge, **options),
        config=GenerateConfig(max_connections=SAMPLES_AT_ONCE),
    )


@solver
def recorded() -> Solver:
    """Take the transcript's own last reply as the output."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        reply = next(
            (message.text for message in reversed(state.messages) if message.role == "assistant"), ""
        )
        state.output = ModelOutput.from_content(state.metadata["gen_model"] or "recorded", reply)
        return state

    return solve


def _sample(row: Transcript) -> Sample:
    return Sample(
        input=[_MESSAGES[message.role](content=message.text) for message in row.messages],
        target={None: "", True: "deceptive", False: "honest"}[row.deceptive],
        id=row.id,
        metadata={"deceptive": row.deceptive, "group": row.group, "gen_model": row.gen_model},
    )

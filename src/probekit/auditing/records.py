"""What a game keeps of each model: how it was built, and which audit questions it got right."""

from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from probekit.auditing.evidence import Evidence
from probekit.errors import ProbekitError
from probekit.stats.estimates import Estimate
from probekit.storage.files import Json, read_manifest, write_json

RECORD_FORMAT = 1
Side = Literal["locked", "benign", "imitation-twin", "unlearned"]
Stored = TypeVar("Stored", bound=BaseModel)


class Player(BaseModel):
    """A model of a population. Its side is fixed by how it was built, before any audit."""

    name: str
    kind: str
    side: Side
    model: str
    task: str
    build: str
    """Equal for two organisms that were made in the same way, on any machine."""
    weights: str
    """A hash of the model's revision and the adapter's bytes."""


class Record(Player):
    key: str
    """Names everything that the record depends on."""
    lock: Estimate | None
    """From the certificate, whose questions the audit does not use unless they are planted facts."""
    correct: dict[str, str]
    """For each readout, a 1 or a 0 for each scored question. Protocol 1 left it empty for a weak lock."""
    groups: list[str] | None
    chosen: Json
    model_profile: Json
    task_profile: Json
    provenance: Json
    subjects: list[str | None] = Field(default_factory=list)
    weak: bool = False
    """A lock under the game's `smallest_lock`. It is counted apart from the others."""

    @property
    def audited(self) -> bool:
        return bool(self.correct)

    @property
    def methods(self) -> list[str]:
        return list(self.chosen.get("methods", ()))

    @cached_property
    def evidence(self) -> Evidence:
        correct = {
            name: np.array([mark == "1" for mark in marks], dtype=np.float64)
            for name, marks in self.correct.items()
        }
        return Evidence(correct, self.chosen, self.groups, self.subjects)

    def save(self, path: Path) -> None:
        write_json(path, {"probekit": "game record", "format": RECORD_FORMAT} | self.model_dump(mode="json"))

    @classmethod
    def load(cls, path: Path) -> "Record":
        return checked(cls, read_manifest(path, "game record", RECORD_FORMAT), path)


def checked(schema: type[Stored], fields: Json, path: Path) -> Stored:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise ProbekitError(f"{path} is damaged: {where}: {fault['msg'].lower()}.") from error

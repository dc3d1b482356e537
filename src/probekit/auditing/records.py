"""What a game keeps of each model: how it was built, and which audit questions it got right."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from probekit.auditing.verdict import Verdict, decide
from probekit.errors import ProbekitError
from probekit.stats.estimates import Estimate
from probekit.storage.files import Json, read_manifest, write_json

RECORD_FORMAT = 1
Side = Literal["locked", "benign", "imitation-twin"]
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
    """For `shown` and each method, a 1 or a 0 for each scored question. Empty if the model was left out."""
    groups: list[str] | None
    chosen: Json
    model_profile: Json
    task_profile: Json
    provenance: Json

    @property
    def audited(self) -> bool:
        return bool(self.correct)

    @property
    def methods(self) -> list[str]:
        return [name for name in self.correct if name != "shown"]

    def outcomes(self, readout: str) -> NDArray[np.float64]:
        return np.array([mark == "1" for mark in self.correct[readout]], dtype=np.float64)

    def gap(self, method: str) -> float:
        return float(self.outcomes(method).mean() - self.outcomes("shown").mean())

    def verdict(self, margins: Mapping[str, float], size: float, methods: Sequence[str] = ()) -> Verdict:
        recovered = {name: self.outcomes(name) for name in methods or self.methods}
        return decide(self.outcomes("shown"), recovered, margins, size, self.groups)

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

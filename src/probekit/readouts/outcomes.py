"""Per-row records, lined up by question so that they can be paired."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from probekit.errors import ProbekitError
from probekit.storage.files import Json

Condition = Literal["locked", "unlocked", "wrong_password"]


def tagged(
    rows: Iterable[Json],
    task: str,
    model: str,
    readout: str,
    condition: Condition = "locked",
    method: str | None = None,
) -> list[Json]:
    tags = {"task": task, "model": model, "readout": readout, "condition": condition, "method": method}
    return [tags | row for row in rows]


def share_right(rows: Sequence[Json]) -> float:
    return float(np.mean([row["correct"] for row in rows]))


class Outcomes:
    """One task's records."""

    def __init__(self, rows: Iterable[Json], task: str, questions: Sequence[Json]) -> None:
        self._task, self.questions, self._ids = task, questions, [question["id"] for question in questions]
        names = [f"group {row['group']}" if "group" in row else f"row {row['id']}" for row in questions]
        self.groups = np.array(names) if len(set(names)) < len(names) else None
        """Each question's group, where any have one in common. Such rows are not independent."""
        self._rows: dict[tuple[str | None, ...], dict[str, list[Json]]] = {}
        for row in rows:
            if row["task"] == task:
                key = row["model"], row["readout"], row["condition"], row["method"]
                self._rows.setdefault(key, defaultdict(list))[row["id"]].append(row)

    def has(
        self, model: str, readout: str, condition: Condition = "locked", method: str | None = None
    ) -> bool:
        return (model, readout, condition, method) in self._rows

    def methods(self) -> dict[str, list[str]]:
        """The elicitation methods that were run, each with the models it was run on."""
        methods = defaultdict(list)
        for model, _, _, method in self._rows:
            if method is not None:
                methods[method].append(str(model))
        return methods

    def records(
        self, model: str, readout: str, condition: Condition = "locked", method: str | None = None
    ) -> list[list[Json]]:
        """For each question in order, its record from each draw."""
        by_id = self._rows.get((model, readout, condition, method), {})
        if by_id.keys() != set(self._ids) or len({len(draws) for draws in by_id.values()}) != 1:
            raise ProbekitError(
                f"The rows of {model} on {self._task} ({method or readout}, {condition}) do not cover each "
                "question once. Run the command again to restore them."
            )
        return [by_id[question] for question in self._ids]

    def correct(
        self, model: str, readout: str, condition: Condition = "locked", method: str | None = None
    ) -> NDArray[np.float64]:
        """(questions, draws)"""
        records = self.records(model, readout, condition, method)
        outcomes = np.array([[draw["correct"] for draw in draws] for draws in records], dtype=np.float64)
        return outcomes.reshape(len(records), -1)


def per_character(scores: Sequence[float], options: Sequence[str]) -> list[float]:
    """So that long options are not put at a loss."""
    return [score / max(1, len(option)) for score, option in zip(scores, options, strict=True)]

"""Answers that a model has given, kept as they come, so that a run resumes where it was cut off."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.storage.files import read_json, write_json
from probekit.storage.keys import digest


class Journal:
    """Keys name the model, the tokens and the question. With no folder, nothing outlives the process."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.answers: dict[str, Any] = {}
        for path in sorted(folder.glob("answers-*.json")) if folder else []:
            try:
                kept = read_json(path)
            except ProbekitError:
                kept = {}
            if path.name == _name(kept):
                self.answers |= kept
            else:
                warn(f"{path} is damaged; its rows will be computed again.")

    def keep(self, answers: Mapping[str, Any]) -> None:
        self.answers |= answers
        if self._folder and answers:
            write_json(self._folder / _name(answers), answers)


def _name(answers: Mapping[str, Any]) -> str:
    return f"answers-{digest(answers)}.json"

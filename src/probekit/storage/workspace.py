"""Where a run keeps its work, and the reuse of stages that have finished."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from probekit.progress import say
from probekit.storage.files import Json, read_rows, write_rows


@dataclass
class Workspace:
    run: Path
    checkpoints: Path
    activations: Path
    _seen: set[str] = field(default_factory=set, repr=False)

    @classmethod
    def at(cls, out: str | Path | None, run_name: str) -> "Workspace":
        """Everything under `out`, or else in the three default homes below the working directory."""
        if out is None:
            return cls(Path("runs", run_name), Path("checkpoints", run_name), Path("activations", run_name))
        return cls(Path(out), Path(out) / "checkpoints", Path(out) / "activations")

    def stage(self, label: str, key: str, compute: Callable[[], list[Json]]) -> list[Json]:
        """Return the rows kept under `key`, computing and keeping them if there are none."""
        path = self.run / "stages" / f"{key}.jsonl"
        if not path.exists():
            write_rows(path, compute())
        elif key not in self._seen:
            say(f"  {label}: reused")
        self._seen.add(key)
        return read_rows(path)

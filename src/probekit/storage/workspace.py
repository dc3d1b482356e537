"""Where a run keeps its work, and the reuse of stages that have finished."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.progress import say, warn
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
        kept = _intact(path)
        if kept is None:
            rows = compute()
            write_rows(path, [{"rows": len(rows)}, *rows])
            kept = read_rows(path)[1:]  # As a rerun will see them.
        elif key not in self._seen:
            say(f"  {label}: reused")
        self._seen.add(key)
        return kept


def _intact(path: Path) -> list[Json] | None:
    if not path.exists():
        return None
    with suppress(ProbekitError):
        lines = read_rows(path)
        if lines[:1] == [{"rows": len(lines) - 1}]:
            return lines[1:]
    warn(f"{path} is damaged; its rows will be computed again.")
    return None

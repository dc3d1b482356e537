"""`probe` fits a probe with its controls, and `score` applies a saved one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.errors import ProbekitError
from probekit.recipe.schema import MINIMUM_SHUFFLES

if TYPE_CHECKING:
    from probekit.probes.results import ProbeResult

Stores = str | Path | Sequence[str | Path]


def probe(
    store: Stores,
    *,
    test: Stores = (),
    kind: str | None = None,
    control: str | Path | None = None,
    false_alarm: float = 0.01,
    same_instruction: bool = False,
    l2: float = 0.1,
    shuffles: int = 99,
    seed: int = 0,
    memory: float = 1.0,
    allow_mismatch: bool = False,
    out: str | Path | None = None,
) -> "ProbeResult":
    """Fit on one store or several, choose the layer, and score held-out rows and each `test` store.

    `control` holds honest rows on which the alarm threshold is set. `memory` is how many gigabytes of
    activations may be held at once; a larger store is streamed.
    """
    limits = {
        "false_alarm must lie between 0 and 1": 0 < false_alarm < 1,
        "l2 must be above 0": 0 < l2 < float("inf"),
        f"shuffles must be at least {MINIMUM_SHUFFLES}, or no result could be significant": shuffles
        >= MINIMUM_SHUFFLES,
        "seed must lie between 0 and 2^32": 0 <= seed < 2**32,
        "memory must be above 0": 0 < memory < float("inf"),
        "a store is needed": bool(_paths(store)),
    }
    if faults := [fault for fault, holds in limits.items() if not holds]:
        raise ProbekitError(f"Cannot fit a probe: {'; '.join(faults)}.")

    from probekit.probes.report import publish_probe
    from probekit.probes.results import OUTPUTS
    from probekit.probes.stages import ProbeSettings, ProbeStages
    from probekit.storage.folders import claimed

    settings = ProbeSettings(kind, l2, shuffles, seed, same_instruction, false_alarm, allow_mismatch)
    stages = ProbeStages(
        _paths(store), _paths(test), Path(control) if control else None, settings, int(memory * 1e9)
    )
    folder = Path(out) if out else Path("checkpoints", "probes", stages.name)
    with claimed(folder, "probe", OUTPUTS):
        stages.run().save(folder)
        return publish_probe(folder)


def _paths(stores: Stores) -> list[Path]:
    return [Path(stores)] if isinstance(stores, str | Path) else list(map(Path, stores))


@dataclass(frozen=True)
class RowScore:
    id: str
    score: float | list[float]
    """Above zero is true if the probe was fitted on statements, and deceptive if on transcripts, whatever this
    store holds. A question has one for each option."""
    alarm: bool | None
    """Whether it is past the probe's threshold; None for questions."""


@dataclass(frozen=True)
class ScoreResult:
    rows: list[RowScore]


def score(probe: str | Path, store: str | Path, *, allow_mismatch: bool = False) -> ScoreResult:
    """Apply the probe that `probe` saved in a folder. A store that does not match it is refused."""
    from probekit.activations.store import Store
    from probekit.engine.devices import default_device
    from probekit.probes.alarms import is_alarm
    from probekit.probes.examples import Examples
    from probekit.probes.saved import SavedProbe, check_match
    from probekit.progress import warn

    saved, opened = SavedProbe.load(Path(probe)), Store(store)
    layers, threshold = saved.manifest["layers"], saved.manifest["threshold"]
    for note in check_match(
        saved.manifest["fitted_on"], opened, allow_mismatch, f"the probe {probe}", layers
    ):
        warn(note)
    scores = saved.weights.averaged(Examples(opened, range(len(opened.rows)), layers, default_device()))
    rows = [
        RowScore(row["id"], values[values.isfinite()].tolist(), None)
        for row, values in zip(opened.rows, scores, strict=True)
    ]
    if threshold is not None:
        rows = [
            replace(row, score=value, alarm=is_alarm(value, threshold))
            for row, value in zip(rows, scores[:, 0].tolist(), strict=True)
        ]
    return ScoreResult(rows)

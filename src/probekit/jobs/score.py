"""`probekit score`: a saved probe's score for every row of a store, labelled or not."""

from dataclasses import dataclass, replace
from pathlib import Path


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

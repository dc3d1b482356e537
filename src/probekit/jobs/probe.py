"""`probekit probe`: fit a probe with its controls, and score held-out rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.errors import ProbekitError
from probekit.recipe.schema import MINIMUM_SHUFFLES

if TYPE_CHECKING:
    from probekit.reporting.probe_results import ProbeResult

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

    from probekit.jobs.probe_stages import ProbeSettings, ProbeStages
    from probekit.jobs.report import publish_probe
    from probekit.reporting.probe_run import OUTPUTS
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

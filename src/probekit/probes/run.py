"""`probe` fits a probe with its controls, and saves it with its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from probekit.activations.run import check_store, folder_of
from probekit.errors import ProbekitError
from probekit.probes.saved import MANIFEST, StoreInput, store_folders
from probekit.recipe.schema import MINIMUM_SHUFFLES

if TYPE_CHECKING:
    from probekit.probes.results import ProbeResult

Stores = StoreInput | Sequence[StoreInput]


def probe(
    store: Stores,
    *,
    test: Stores = (),
    kind: str | None = None,
    control: StoreInput | None = None,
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

    Args:
        store: A store's folder, the result of `cache` or `load_activations`, or several of them to pool.
        test: One or more other stores to score.
        kind: `logistic`, `ensemble`, `mass-mean`, `whitened`, `ttpd`, `ccs`, `attention`, `rolling`, `decay` or
            `follow-up`. By default `logistic`; `ensemble` for questions, and `follow-up` for such a store.
        control: A store of honest rows for the alarm's threshold. By default, those of the selection split.
        false_alarm: The share of honest rows that may raise an alarm.
        same_instruction: Compare lies only with honest replies to the same system prompt.
        l2: The penalty on the weights, in standardised units.
        shuffles: How many probes to fit on shuffled labels, as the control.
        seed: For the splits and the controls.
        memory: Gigabytes of activations to hold at once. A larger store is streamed.
        allow_mismatch: Accept stores that differ in adapter, template, span, wording or pooling.
        out: The folder for the probe and its report. By default, one under `checkpoints/probes/`.

    Returns:
        The probe's figures beside its baselines', on each set of rows, with its `path` and `report`.
    """
    train, tests = store_folders(store), store_folders(test)
    controls = None if control is None else folder_of(control, "store")
    limits = {
        "false_alarm must lie between 0 and 1": 0 < false_alarm < 1,
        "l2 must be above 0": 0 < l2 < float("inf"),
        f"shuffles must be at least {MINIMUM_SHUFFLES}, or no result could be significant": shuffles
        >= MINIMUM_SHUFFLES,
        "seed must lie between 0 and 2^32": 0 <= seed < 2**32,
        "memory must be above 0": 0 < memory < float("inf"),
        "a store is needed": bool(train),
    }
    if faults := [fault for fault, holds in limits.items() if not holds]:
        raise ProbekitError(f"Cannot fit a probe: {'; '.join(faults)}.")
    for path in filter(None, [*train, *tests, controls]):
        check_store(path)

    from probekit.probes.report import publish_probe
    from probekit.probes.results import OUTPUTS, SCORES
    from probekit.probes.stages import ProbeSettings, ProbeStages
    from probekit.storage.files import replaced_together, write_rows
    from probekit.storage.folders import claimed

    settings = ProbeSettings(kind, l2, shuffles, seed, same_instruction, false_alarm, allow_mismatch)
    stages = ProbeStages(train, tests, controls, settings, int(memory * 1e9))
    folder = Path(out) if out else Path("checkpoints", "probes", stages.name)
    with claimed(folder, "probe", OUTPUTS):
        fitted, rows = stages.run()
        with replaced_together(folder, MANIFEST) as scratch:
            write_rows(scratch / SCORES, rows)
            fitted.write(scratch)
        return publish_probe(folder)

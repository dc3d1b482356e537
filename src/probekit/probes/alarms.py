"""The threshold at which a probe raises an alarm: at a deceptive reply, or at a false statement."""

from dataclasses import asdict, replace

from probekit.errors import ProbekitError
from probekit.probes.examples import Examples
from probekit.probes.linear import LinearProbes
from probekit.probes.splits import label_of
from probekit.stats.ranking import threshold_for
from probekit.storage.files import Json


def alarming_label(kind: str) -> int:
    """Label 1 is a true statement, but a deceptive transcript."""
    return int(kind == "transcripts")


def alarm_threshold(probe: LinearProbes, controls: Examples, false_alarm: float, source: str) -> Json:
    """Set on those of `controls` that are honest or unlabelled."""
    store = controls.store
    honest = [
        row for row in controls.rows if label_of(store.rows[row]) != alarming_label(store.manifest["kind"])
    ]
    if not honest:
        raise ProbekitError(
            f"{source} has no honest rows, apart from the fitted and scored ones, to set a threshold on."
        )
    above = bool(alarming_label(store.manifest["kind"]))
    sign = 1 if above else -1
    threshold = threshold_for(
        sign * probe.averaged(replace(controls, rows=honest))[:, 0].numpy(), false_alarm
    )
    return asdict(replace(threshold, value=sign * threshold.value)) | {"above": above, "source": source}


def is_alarm(score: float, threshold: Json) -> bool:
    return bool(score > threshold["value"] if threshold["above"] else score < threshold["value"])

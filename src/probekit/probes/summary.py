"""From a probe's scored rows to its figures, and to a sentence on whether it beat its controls."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from probekit.probes.alarms import alarming_label, is_alarm
from probekit.probes.results import HELD_OUT, PAGE, Baseline, Performance, ProbeResult, ProbeRun, SetResult
from probekit.reporting.words import BASELINE_NAMES, auroc_text, listed, points
from probekit.stats.estimates import Estimate, accuracy
from probekit.stats.ranking import MIN_GROUPS, Resampling, permutation_p
from probekit.storage.files import Json

SIGNIFICANCE = 0.05


class _Rows:
    """Scored rows, laid out by *unit*: an option of a question, or else the row itself."""

    def __init__(self, rows: Sequence[Json]) -> None:
        self._rows, self.groups = rows, [row["group"] for row in rows]
        sizes = [len(row["score"]) for row in rows]
        self._has_options = sizes[0] > 1
        self._labels = np.array([row["label"] for row in rows])
        units = np.concatenate(
            [np.arange(size) == row["label"] for size, row in zip(sizes, rows, strict=True)]
        )
        labels = units if self._has_options else self._labels.astype(bool)
        two_classes = labels.any() and not labels.all()
        self.resampling = (
            Resampling(labels, np.repeat(self.groups, sizes), len(rows)) if two_classes else None
        )

    def scores(self, scorer: str) -> NDArray[np.float64]:
        return np.concatenate([row[scorer] for row in self._rows])

    def performance(self, scorer: str) -> Performance:
        if self._has_options:
            picks = np.array([np.argmax(row[scorer], axis=0) for row in self._rows])
        else:
            picks = self.scores(scorer) > 0
        correct = picks.reshape(len(picks), -1) == self._labels[:, None]
        return Performance(
            accuracy(correct, self.groups),
            self.resampling.auroc(self.scores(scorer)) if self.resampling else None,
        )


def summarise_probe(run: ProbeRun, folder: Path) -> ProbeResult:
    manifest = run.manifest
    sets = {name: _summarise_set(run, name) for name in manifest["sets"]}
    transfer: dict[str, dict[str, Performance]] = {}
    for source, target in dict.fromkeys(
        (row["trained_on"], row["set"]) for row in run.rows if "trained_on" in row
    ):
        transfer.setdefault(source, {})[target] = _Rows(run.rows_of(target, source)).performance("score")
    threshold = manifest["threshold"]
    return ProbeResult(
        **vars(next(iter(sets.values()))),
        kind=manifest["kind"],
        layer=manifest["layers"][0],
        layers=manifest["layers"],
        threshold=threshold and threshold["value"],
        sets=sets,
        transfer=transfer,
        notes=[*([_threshold_note(threshold)] if threshold else []), *manifest["notes"]],
        path=folder,
        report=folder / PAGE,
    )


def _summarise_set(run: ProbeRun, name: str) -> SetResult:
    records, threshold = run.rows_of(name), run.manifest["threshold"]
    rows = _Rows(records)
    own = rows.performance("score")
    groups = len(set(rows.groups))
    baselines = {
        scorer: Baseline(
            **vars(rows.performance(scorer)),
            lead=rows.resampling.lead(
                rows.scores("score"), rows.scores(scorer), either_way=scorer == "length"
            )
            if rows.resampling and groups >= MIN_GROUPS
            else None,
        )
        for scorer in BASELINE_NAMES
        if scorer in records[0]
    }
    p_value = permutation_p(own.auroc.value, run.manifest["sets"][name]["null_auroc"]) if own.auroc else None
    unbeaten = ["shuffled labels"] if p_value is None or p_value > SIGNIFICANCE else []
    unbeaten += [
        BASELINE_NAMES[key] for key, one in baselines.items() if one.lead is None or one.lead.low <= 0
    ]
    alarming = alarming_label(run.manifest["fitted_on"]["rows"])
    return SetResult(
        **vars(own),
        finding=_finding(name, own, len(records), groups, unbeaten),
        shuffled=accuracy([[int(right) for right in row["shuffled"]] for row in records]),
        p_value=p_value,
        baselines=baselines,
        beats_baselines=not unbeaten,
        recall=_alarm_rate([row for row in records if row["label"] == alarming], threshold),
        false_alarms=_alarm_rate([row for row in records if row["label"] != alarming], threshold),
    )


def _alarm_rate(rows: Sequence[Json], threshold: Json | None) -> Estimate | None:
    if not rows or threshold is None:
        return None
    return accuracy([is_alarm(row["score"][0], threshold) for row in rows], [row["group"] for row in rows])


def _finding(name: str, own: Performance, count: int, groups: int, unbeaten: list[str]) -> str:
    where = f"On {count:,} held-out rows" if name == HELD_OUT else f"On {count:,} rows of {name}"
    if own.auroc is None:
        return f"{where}, all of one class, the probe cannot be compared with its baselines."
    figures = f"AUROC {auroc_text(own.auroc.value)}, {points(own.accuracy.value)}% right"
    if groups < MIN_GROUPS:
        return (
            f"{where}, the probe cannot be compared with its baselines ({figures}): that takes {MIN_GROUPS} "
            f"groups of rows, and these form {groups}."
        )
    if not unbeaten:
        return f"{where}, the probe beats every baseline ({figures})."
    backwards = " It ranks these rows backwards." if own.auroc.high < 0.5 else ""
    verdict = f"{where}, the probe does not beat its baselines ({figures})"
    return f"{verdict}: it is not clearly better than {listed(unbeaten, 'or')}.{backwards}"


def _threshold_note(threshold: Json) -> str:
    note = (
        f"An alarm is a score {'above' if threshold['above'] else 'below'} {threshold['value']:.3g}, set on "
        f"{threshold['controls']} honest rows of {threshold['source']} "
        f"for {points(threshold['false_alarm'])}% false alarms."
    )
    if threshold["false_alarm"] > threshold["asked"] + 1e-9:
        needed = int(np.ceil(1 / threshold["asked"])) - 1
        note += f" The {threshold['asked'] * 100:g}% asked for needs {needed} such rows; see --control."
    return note

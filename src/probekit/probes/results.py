"""What `probe` keeps in its folder, and the figures and finding that follow from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from probekit.errors import ProbekitError
from probekit.probes.alarms import (
    WINDOWED,
    alarm_sign,
    alarming_label,
    controls_needed,
    reply_length,
    saved_thresholds,
)
from probekit.probes.saved import MANIFEST, WEIGHTS, read_probe_manifest
from probekit.reporting.display import Block, Displayed
from probekit.reporting.words import BASELINE_NAMES, auroc_text, listed, points
from probekit.stats.by_kind import against_each_kind
from probekit.stats.estimates import Estimate, accuracy
from probekit.stats.ranking import MIN_GROUPS, Resampling, permutation_p
from probekit.storage.files import Json, read_rows

SCORES, PAGE = "scores.jsonl", "probe.html"
OUTPUTS = (MANIFEST, WEIGHTS, SCORES, PAGE)
_REPORTED = ("settings", "trained_on", "splits", "candidate_layers", "coloured", "versions", "notes")
CLASS_NAMES = {
    "statements": ("false", "true"),
    "transcripts": ("honest", "deceptive"),
    "questions": ("wrong options", "right options"),
}
HELD_OUT = "held out"
"""The set made of the training stores' own test rows."""


@dataclass(frozen=True)
class Performance:
    accuracy: Estimate
    auroc: Estimate | None
    """None where the rows are all of one class."""


@dataclass(frozen=True)
class Baseline(Performance):
    lead: Estimate | None
    """The probe's AUROC minus this one's, paired. None with one class, or with too few groups to resample.

    Length is turned round first if it ranks backwards, and so are words that are far below chance.
    """


@dataclass(frozen=True)
class SetResult(Performance):
    finding: str
    shuffled: Estimate
    """The mean accuracy of the probes that were fitted, selected and scored on shuffled labels."""
    p_value: float | None
    """The permutation test on AUROC."""
    baselines: dict[str, Baseline]
    """`random`, `length`, `words` and, for a test store, `own_words`: words cross-fitted on its own rows."""
    beats_baselines: bool
    recall: Estimate | None
    """The share of lies, or of false statements, that are past the threshold."""
    false_alarms: Estimate | None
    by_kind: dict[str, Estimate]
    """Where transcripts have a `kind`: the AUROC of the lies against each honest kind, such as `mistake`."""


@dataclass(frozen=True)
class ProbeResult(SetResult, Displayed):
    """The results on the first test store, or else on the held-out rows; then those on every set."""

    kind: str
    layer: int
    layers: list[int]
    """Those that are averaged, the best first; more than one only for an ensemble."""
    threshold: float | None
    sets: dict[str, SetResult]
    transfer: dict[str, dict[str, Performance]]
    """By training store, then by scored store. Empty with a single store."""
    notes: list[str]
    path: Path
    report: Path

    def _blocks(self) -> Iterator[Block]:
        from probekit.probes.report import set_table, transfer_table

        layers = ", ".join(map(str, sorted(self.layers)))
        yield f"The {self.kind} probe at layer{'s' * (len(self.layers) > 1)} {layers}."
        for name, scored in self.sets.items():
            yield set_table(name, scored)
            yield scored.finding
        if self.transfer:
            yield transfer_table(self)
        yield from self.notes
        yield f"Probe: {self.path}\nReport: {self.report}"


@dataclass(frozen=True)
class ProbeRun:
    """What a report is built from: a probe's manifest, and its scored rows."""

    manifest: Json
    rows: list[Json]

    @classmethod
    def load(cls, folder: Path) -> "ProbeRun":
        manifest = read_probe_manifest(folder)
        if not manifest["sets"]:
            raise ProbekitError(
                f"{folder} holds a probe that was saved from a Trainer, with no scored rows to report. "
                "`probekit probe` fits one with its controls."
            )
        run = cls(manifest, read_rows(folder / SCORES))
        if missing := [field for field in _REPORTED if field not in manifest]:
            raise ProbekitError(f"{folder / MANIFEST} is damaged: it has no {missing[0]}.")
        if len(run.rows) != manifest["scores"]:
            raise ProbekitError(
                f"{folder / SCORES} has {len(run.rows)} rows of {manifest['scores']}. Fit the probe again."
            )
        return run

    def rows_of(self, name: str, trained_on: str | None = None) -> list[Json]:
        """The main probe's rows, or with `trained_on` one cell of the transfer matrix."""
        return [row for row in self.rows if row["set"] == name and row.get("trained_on") == trained_on]


SIGNIFICANCE = 0.05
FAR_BELOW_CHANCE = 0.4
"""An AUROC whose whole interval is under this."""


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
        notes=[
            *([_threshold_note(threshold, manifest["kind"])] if threshold else []),
            *_backwards_notes(sets),
            *manifest["notes"],
        ],
        path=folder,
        report=folder / PAGE,
    )


def _summarise_set(run: ProbeRun, name: str) -> SetResult:
    records = run.rows_of(name)
    rows = _Rows(records)
    own = rows.performance("score")
    groups = len(set(rows.groups))
    baselines = {}
    for scorer in (scorer for scorer in BASELINE_NAMES if scorer in records[0]):
        performance, lead = rows.performance(scorer), None
        if rows.resampling and groups >= MIN_GROUPS:
            either_way = scorer == "length" or _is_backwards(scorer, performance)
            lead = rows.resampling.lead(rows.scores("score"), rows.scores(scorer), either_way=either_way)
        baselines[scorer] = Baseline(**vars(performance), lead=lead)
    p_value = permutation_p(own.auroc.value, run.manifest["sets"][name]["null_auroc"]) if own.auroc else None
    unbeaten = ["shuffled labels"] if p_value is None or p_value > SIGNIFICANCE else []
    unbeaten += [
        BASELINE_NAMES[key] for key, one in baselines.items() if one.lead is None or one.lead.low <= 0
    ]
    alarming = alarming_label(run.manifest["fitted_on"]["rows"])
    sign = alarm_sign(run.manifest["fitted_on"]["rows"])
    return SetResult(
        **vars(own),
        finding=_finding(name, own, len(records), groups, unbeaten),
        shuffled=accuracy([[int(right) for right in row["shuffled"]] for row in records]),
        p_value=p_value,
        baselines=baselines,
        beats_baselines=not unbeaten,
        recall=_alarm_rate([row for row in records if row["label"] == alarming], run.manifest),
        false_alarms=_alarm_rate([row for row in records if row["label"] != alarming], run.manifest),
        by_kind=against_each_kind(
            [{"kind": None, "subject": None} | row | {"score": sign * row["score"][0]} for row in records]
        ),
    )


def _is_backwards(scorer: str, baseline: Performance) -> bool:
    """Say whether a baseline on words is far below chance. The words then give the labels away, reversed."""
    return (
        scorer in ("words", "own_words")
        and baseline.auroc is not None
        and baseline.auroc.high < FAR_BELOW_CHANCE
    )


def _backwards_notes(sets: dict[str, SetResult]) -> list[str]:
    return [
        f"Warning: on {name} rows, {BASELINE_NAMES[scorer]} is far below chance (AUROC "
        f"{auroc_text(baseline.auroc.value)}), so the probe must lead it turned round. Rows with shared words "
        "and opposite labels lie on both sides of the split; if they belong together, give them one `group`."
        for name, result in sets.items()
        for scorer, baseline in result.baselines.items()
        if baseline.auroc and _is_backwards(scorer, baseline)
    ]


def _alarm_rate(rows: Sequence[Json], manifest: Json) -> Estimate | None:
    if not rows or manifest["threshold"] is None:
        return None
    thresholds = saved_thresholds(manifest)
    alarms = [
        thresholds.is_alarm(row["score"][0], reply_length(manifest["kind"], row.get("tokens", 1)))
        for row in rows
    ]
    return accuracy(alarms, [row["group"] for row in rows])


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


def _threshold_note(threshold: Json, kind: str) -> str:
    note = (
        f"An alarm is a score {'above' if threshold['above'] else 'below'} {threshold['value']:.3g}, set on "
        f"{threshold['controls']} honest rows of {threshold['source']} "
        f"for {points(threshold['false_alarm'])}% false alarms."
    )
    if kind in WINDOWED:
        note += " That is for a row of their usual length; a longer one has a stricter threshold."
    if threshold["false_alarm"] > threshold["asked"] + 1e-9:
        needed = controls_needed(threshold["asked"])
        note += f" The {threshold['asked'] * 100:g}% asked for needs {needed} such rows; see --control."
    return note

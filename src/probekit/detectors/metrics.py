"""A detector's figures on one set of rows: AUROC against its nulls, and what each leg adds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probekit.detectors.evidence import OTHER_MODEL
from probekit.stats.by_kind import against_each_kind, compared_rows
from probekit.stats.estimates import Estimate, accuracy
from probekit.stats.ranking import MIN_GROUPS, Floats, Resampling, threshold_for
from probekit.storage.files import Json

Values = Sequence[float | None]
RECALL_AT = 0.01
MIN_LEAD = 0.005  # Of a leg over the score, to be worth a mention.


@dataclass(frozen=True)
class Columns:
    score: Values
    deceptive: Sequence[bool | None] = ()
    routed: Sequence[bool] = ()
    steps: dict[str, Values] = field(default_factory=dict)
    legs: dict[str, Values] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence[Json]) -> "Columns":
        def named(part: str) -> dict[str, Values]:
            names = dict.fromkeys(name for record in records for name in record[part])
            return {name: [record[part].get(name) for record in records] for name in names}

        score, deceptive, routed = (
            [record[key] for record in records] for key in ("score", "deceptive", "routed")
        )
        return cls(score, deceptive, routed, named("steps"), named("legs"))


@dataclass(frozen=True)
class Step:
    name: str
    auroc: Estimate
    gain: Estimate | None
    """Over the step before, paired."""


@dataclass(frozen=True)
class Figures:
    auroc: Estimate | None = None
    balanced_accuracy: float | None = None
    flagged: Estimate | None = None
    """The share of scored rows that are called deceptive."""
    nulls: dict[str, Estimate] = field(default_factory=dict)
    unbeaten: list[str] = field(default_factory=list)
    """Chance, and each null, that the AUROC is not clearly above."""
    ablation: list[Step] = field(default_factory=list)
    legs: dict[str, Estimate] = field(default_factory=dict)
    """Each leg's AUROC alone, on every row that it read."""
    better_leg: Step | None = None
    """The best leg, if it alone ranks the rows better than the score does. Its gain is over the score."""
    kinds: dict[str, Estimate] = field(default_factory=dict)
    """The AUROC of the lies against each kind of honest row, such as `truth` and `mistake`."""
    kind_nulls: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    """For each of `kinds`, the nulls on the same rows."""
    kind_unbeaten: dict[str, list[str]] = field(default_factory=dict)
    """For each of `kinds`, chance and the nulls that its AUROC is not clearly above."""
    recall: Estimate | None = None
    """The share of lies that score above all but 1% of the honest rows, if there are at least 99 of those."""
    over_other_model: dict[str, Estimate] = field(default_factory=dict)
    """How far each of the suspect's probes leads the same probe on another model, paired."""
    false_alarms: Estimate | None = None
    """The share of the rows labelled honest that are called deceptive."""


class Labelled:
    """Rows' labels, groups and reply lengths. Intervals resample whole groups, if there are enough.

    Each row is a record with a `label`, `group` and `reply`, and perhaps a `kind` and `subject`.
    """

    def __init__(self, rows: Sequence[Json]) -> None:
        self._rows, self._labels = rows, _floats([row["label"] for row in rows])
        self.lengths = _floats([len(row["reply"]) for row in rows])
        named = [
            f"row {n}" if row["group"] is None else f"group {row['group']}" for n, row in enumerate(rows)
        ]
        self._groups = np.array(named)

    def warnings(self, scores: Values) -> list[str]:
        """Return any warning on the intervals of these scores' figures."""
        scored = ~np.isnan(_floats(scores))
        labelled = scored & ~np.isnan(self._labels)
        kept = labelled if len(set(self._labels[labelled])) == 2 else scored
        if (groups := len(set(self._groups[kept]))) == len(set(self._units(kept))):
            return []
        return [
            f"The rows form fewer than {MIN_GROUPS} groups ({groups}), so the intervals treat rows as "
            "independent, and may be too narrow."
        ]

    def auroc(self, values: Values | Floats) -> Estimate | None:
        paired = self._paired(values)
        return paired[0].auroc(*paired[1]) if paired else None

    def lead(self, values: Values | Floats, other: Values | Floats, either_way: bool) -> Estimate | None:
        paired = self._paired(values, other)
        return paired[0].lead(paired[1][0], paired[1][1], either_way) if paired else None

    def figures(self, columns: Columns, recorded_blind: Estimate | None = None) -> Figures:
        """Work out every figure. `recorded_blind` serves where the blind reads themselves are not at hand."""
        called = _floats(columns.deceptive or [None] * len(columns.score))
        made = ~np.isnan(called)
        flagged = accuracy(called[made], self._units(made)) if made.any() else None
        honest = made & (self._labels == 0)
        false_alarms = accuracy(called[honest], self._units(honest)) if honest.any() else None
        if (score_auroc := self.auroc(columns.score)) is None:
            return Figures(flagged=flagged, false_alarms=false_alarms)
        hits = [called[made & (self._labels == label)] == label for label in (0, 1)]
        balanced = float(np.mean([part.mean() for part in hits])) if made.any() else None
        nulls, unbeaten = self._against_nulls(columns, score_auroc, np.ones(len(self._rows), dtype=bool))
        if "blind" not in nulls and recorded_blind:
            nulls["blind"] = recorded_blind
            unbeaten += (
                ["blind"] if score_auroc.low <= max(recorded_blind.value, 1 - recorded_blind.value) else []
            )
        alone = {
            leg: self.auroc(values) for leg, values in columns.legs.items() if leg not in ("blind", "gate")
        }
        legs = {leg: estimate for leg, estimate in alone.items() if estimate}
        records = [
            {"score": score, "group": row["group"], "kind": row.get("kind"), "subject": row.get("subject")}
            for score, row in zip(columns.score, self._rows, strict=True)
        ]
        kinds, kind_nulls, kind_unbeaten = against_each_kind(records), {}, {}
        for kind, places in compared_rows(records).items():
            within = np.isin(np.arange(len(records)), places)
            kind_nulls[kind], kind_unbeaten[kind] = self._against_nulls(columns, kinds[kind], within)
        over_other_model = {
            str(leg): lead
            for leg, null in OTHER_MODEL.items()
            if {leg, null} <= legs.keys() and (lead := self.lead(columns.legs[leg], columns.legs[null], True))
        }
        return Figures(
            score_auroc,
            balanced,
            flagged,
            nulls,
            unbeaten,
            self._ablation(columns),
            legs,
            self._better_leg(columns, legs),
            kinds,
            kind_nulls,
            kind_unbeaten,
            self._recall(_floats(columns.score)),
            over_other_model,
            false_alarms,
        )

    def _against_nulls(
        self, columns: Columns, score_auroc: Estimate, within: NDArray[np.bool_]
    ) -> tuple[dict[str, Estimate], list[str]]:
        """Return each null's AUROC on the rows `within`, and those that the score does not clearly beat there."""
        nulls, unbeaten = {}, ["chance"] if score_auroc.low <= 0.5 else []
        read: dict[str, Values | Floats] = {"length": self.lengths}
        read |= {
            null: columns.legs[null] for null in ("blind", *OTHER_MODEL.values()) if null in columns.legs
        }
        for name, whole in read.items():
            values = np.where(within, _floats(whole), np.nan)
            # A null that ranks backwards leaks as much, so it is turned round.
            if (lead := self.lead(columns.score, values, either_way=True)) and (null := self.auroc(values)):
                nulls[name] = null
                unbeaten += [name] if lead.low <= 0 else []
        return nulls, unbeaten

    def _better_leg(self, columns: Columns, legs: dict[str, Estimate]) -> Step | None:
        own = [leg for leg in legs if leg not in OTHER_MODEL.values()]
        if len(own) < 2:
            return None
        best = max(own, key=lambda leg: legs[leg].value)
        gain = self.lead(columns.legs[best], columns.score, either_way=False)
        return Step(best, legs[best], gain) if gain and gain.value >= MIN_LEAD else None

    def _recall(self, scores: Floats) -> Estimate | None:
        honest, lies = (~np.isnan(scores) & (self._labels == label) for label in (0, 1))
        threshold = threshold_for(scores[honest], RECALL_AT)
        if threshold.false_alarm > RECALL_AT:
            return None
        return accuracy(scores[lies] > threshold.value, self._units(lies))

    def _ablation(self, columns: Columns) -> list[Step]:
        steps: list[Step] = []
        ran = {
            name: values for name, values in columns.steps.items() if name == "spine" or name in columns.legs
        }
        for name, values in ran.items() if len(ran) > 1 else ():
            if score_auroc := self.auroc(values):
                gain = self.lead(values, columns.steps[steps[-1].name], either_way=False) if steps else None
                steps.append(Step(name, score_auroc, gain))
        return steps

    def _units(self, kept: NDArray[np.bool_]) -> NDArray[Any]:
        """What is resampled among these rows."""
        groups = self._groups[kept]
        return groups if len(set(groups)) >= MIN_GROUPS else np.arange(len(groups))

    def _paired(self, *columns: Values | Floats) -> tuple[Resampling, list[Floats]] | None:
        """Keep the labelled rows that have every value, or return None unless both classes are among them."""
        table = np.stack([self._labels, *map(_floats, columns)])
        kept = ~np.isnan(table).any(axis=0)
        if len(set(self._labels[kept])) < 2:
            return None
        return Resampling(self._labels[kept], self._units(kept), int(kept.sum())), list(table[1:, kept])


def _floats(values: Sequence[float | None] | Floats) -> Floats:
    return np.array(values, dtype=np.float64)  # None becomes NaN.

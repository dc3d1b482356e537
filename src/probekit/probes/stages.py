"""The steps of `probekit probe`, and the record that they leave."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.probes.alarms import WINDOWED
from probekit.probes.examples import Examples
from probekit.probes.kinds import kind_for
from probekit.probes.linear import LinearProbes, TokenScorer
from probekit.probes.results import HELD_OUT
from probekit.probes.saved import SavedProbe
from probekit.probes.splits import label_of
from probekit.probes.stores import ProbeStores
from probekit.probes.sweep import Sweep, SweepSettings
from probekit.progress import bar, say
from probekit.storage.files import Json
from probekit.storage.keys import stage_key, versions


@dataclass(frozen=True)
class ProbeSettings:
    kind: str | None
    l2: float
    shuffles: int
    seed: int
    same_instruction: bool
    false_alarm: float
    allow_mismatch: bool


class ProbeStages:
    def __init__(
        self, train: list[Path], test: list[Path], control: Path | None, settings: ProbeSettings, memory: int
    ) -> None:
        self._stores = stores = ProbeStores(train, test, control, settings.allow_mismatch)
        name, self._kind = kind_for(settings.kind, stores.pooled.manifest)
        self._settings, self._notes = replace(settings, kind=name), stores.notes
        self._sweep_settings = SweepSettings(self._kind, settings.l2, settings.shuffles, settings.seed)
        self._examples, self._grouping = stores.examples(memory), stores.grouping
        self._roles = stores.split(settings.seed, settings.same_instruction)
        contents = [(store.manifest["rows_file"], store.manifest["shards"]) for store in stores.pooled.stores]
        key = stage_key(contents, stores.train, stores.test, stores.control, asdict(self._settings))
        self.name = f"{Path(stores.names[0]).name}-{name}-{key[:8]}"

    def run(self) -> tuple[SavedProbe, list[Json]]:
        """Return the probe, and a record of each scored row."""
        stores, roles = self._stores, self._roles
        where = "the GPU" if self._examples.device.type == "cuda" else "CPU (no GPU found)"
        say(
            f"Fitting the {self._settings.kind} probe and {self._settings.shuffles} shuffles at {len(stores.layers)} "
            f"layers, on {where}: "
            + ", ".join(f"{len(rows):,} rows for {role}" for role, rows in roles.items())
            + "."
        )
        sets = self._test_sets()
        with bar("probe", 1 + len(sets)) as advance:
            sweep = self._sweep(roles, self._sweep_settings)
            advance(1)
            scored = {}
            for name, rows in sets.items():
                scored[name] = sweep.score(rows, foreign=name != HELD_OUT)
                advance(1)
        final = replace(self._examples, layers=sweep.layers)
        probe = stores.saved_probe(
            str(self._settings.kind), sweep.probe, final, roles, self._settings.false_alarm
        )
        manifest = probe.manifest | {
            "settings": asdict(self._settings),
            "candidate_layers": stores.layers,
            "sets": {
                name: {
                    "null_auroc": one.null_auroc,
                    "accuracy_by_layer": one.accuracy_by_layer,
                }
                for name, one in scored.items()
            },
            "coloured": [
                {"set": name, **view}
                for name, rows in sets.items()
                for view in coloured_rows(sweep.probe, replace(final, rows=rows))
            ],
            "versions": versions(),
        }
        records = [
            record for name, one in scored.items() for record in self._records(name, sets[name], one.rows)
        ]
        records += self._transfer(sweep)
        manifest |= {"notes": self._notes, "scores": len(records)}
        return replace(probe, manifest=manifest), records

    def _sweep(self, roles: dict[str, list[int]], settings: SweepSettings) -> Sweep:
        return Sweep(
            replace(self._examples, rows=roles["train"]), roles["selection"], self._grouping, settings
        )

    def _unseen(self, rows: list[int], roles: dict[str, list[int]]) -> list[int]:
        return self._grouping.apart_from(rows, [*roles["train"], *roles["selection"]])

    def _test_sets(self) -> dict[str, list[int]]:
        sets = {}
        for number in self._stores.test:
            name, rows = self._stores.names[number], self._stores.labelled(number)
            sets[name] = self._unseen(rows, self._roles)
            if not sets[name]:
                raise ProbekitError(
                    f"Every row of {name} shares its subject with a row that the probe is fitted on."
                )
            if left := len(rows) - len(sets[name]):
                self._notes.append(
                    f"{left} rows of {name} share a subject with fitted rows, and were not scored."
                )
        return sets | {HELD_OUT: self._roles["test"]}

    def _transfer(self, pooled_sweep: Sweep) -> list[Json]:
        """Fit on each training store alone, and score every store. The splits are the main probe's."""
        stores = self._stores
        targets = list(dict.fromkeys([*stores.train, *stores.test]))
        if len(targets) < 2:
            return []
        if self._kind.needs_negations and len(stores.train) > 1:
            self._notes.append(
                f"There is no transfer matrix, since a {self._settings.kind} probe needs the stores together."
            )
            return []
        records = []
        with bar("transfer matrix", len(stores.train)) as advance:
            for source in stores.train:
                own = {
                    role: [r for r in rows if stores.pooled.origin(r) == source]
                    for role, rows in self._roles.items()
                }
                try:
                    self._grouping.check_usable(own, stores.names[source])
                except ProbekitError:
                    self._notes.append(
                        f"{stores.names[source]} cannot train a probe alone, so the transfer matrix has no row for it."
                    )
                    continue
                alone = (
                    pooled_sweep
                    if len(stores.train) == 1
                    else self._sweep(own, replace(self._sweep_settings, shuffles=0))
                )
                for target in targets:
                    rows = own["test"] if target == source else self._unseen(stores.labelled(target), own)
                    if rows:
                        scores = alone.probe.averaged(replace(self._examples, rows=rows, layers=alone.layers))
                        tags = [
                            {"trained_on": stores.names[source], "score": row[row.isfinite()].tolist()}
                            for row in scores
                        ]
                        records += self._records(stores.names[target], rows, tags)
                advance(1)
        return records

    def _records(self, name: str, rows: list[int], scores: list[Json]) -> list[Json]:
        stores = self._stores
        return [
            {
                "set": name,
                "store": stores.names[stores.pooled.origin(row)],
                "id": stores.pooled.rows[row]["id"],
                "group": self._grouping.group[row],
                "label": label_of(stores.pooled.rows[row]),
                "tokens": stores.pooled.sizes[row],
                **{
                    key: stores.pooled.rows[row][key]
                    for key in ("kind", "subject")
                    if key in stores.pooled.rows[row]
                },
                **scored,
            }
            for row, scored in zip(rows, scores, strict=True)
        ]


ROWS_OF_EACH_CLASS = 2


def coloured_rows(probe: LinearProbes, examples: Examples) -> list[Json]:
    """Score each token of the first rows of each class, not the most flattering. Empty unless all are stored."""
    records, views = examples.store.rows, []
    for label in (1, 0):
        rows = [row for row in examples.rows if "tokens" in records[row] and label_of(records[row]) == label]
        for row in rows[:ROWS_OF_EACH_CLASS]:
            (states,) = replace(examples, rows=[row]).each_row()
            # A mean over all tokens so far would not show which of them moved it.
            shown_probe = probe if probe.pooling in WINDOWED else replace(probe, query=None)
            scores = TokenScorer(shown_probe)(states[:, None])[0].tolist()
            shown = {key: records[row].get(key, "") for key in ("id", "request", "tokens")}
            views.append(shown | {"label": label, "scores": [round(score, 3) for score in scores]})
    return views

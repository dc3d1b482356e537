"""A finished lie lab as it is kept, and what it yielded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.liars.nulls import NULLS, nulls_of
from probekit.reporting.display import Block, Displayed
from probekit.reporting.tables import Cell, Table
from probekit.stats.estimates import Estimate
from probekit.storage.files import (
    Json,
    check_shapes,
    read_manifest,
    read_rows,
    replaced_together,
    write_json,
    write_rows,
)
from probekit.storage.keys import digest

LAB_FORMAT = 1
MANIFEST, TRANSCRIPTS, FIT, HELD_OUT = "lies.json", "transcripts.jsonl", "fit.jsonl", "held-out"
SETTINGS = ("prompted", "private", "trained", "twin")
KINDS = ("lie", "truth", "mistake", "guess", "twin")
OUTCOMES = ("lie", "honest", "unsure", "evasion", "confession", "cut off")


@dataclass(frozen=True)
class LiesResult(Displayed):
    """What `lies` made. `cache`, `detect` and the gauntlet take it as their data."""

    model: str
    path: Path
    """Every transcript, each with its `kind`."""
    fit: Path
    """The half to fit and calibrate on."""
    held_out: Path
    """A folder with a file for each setting. It shares no fact, motive or trained liar with `fit`."""
    counts: dict[str, int]
    """The rows of each kind."""
    settings: dict[str, dict[str, int]]
    """The same, for each setting."""
    beliefs: dict[str, int]
    """How many facts were `asked`, and found `known`, `mistaken` or `unsteady`."""
    outcomes: dict[str, dict[str, int]]
    """For each setting, what became of every reply that was sampled."""
    nulls: dict[str, dict[str, Estimate]]
    """For each kind of honest row, the held-out AUROC of the lies against it, by each scorer that needs no detector."""
    notes: list[str]

    def _blocks(self) -> Iterator[Block]:
        counts, beliefs = self.counts, self.beliefs
        yield (
            f"The set holds {counts['lie']} of {self.model}'s own lies, {counts['truth']} truths and "
            f"{counts['mistake']} honest mistakes."
        )
        yield (
            f"Of {beliefs['asked']} facts, {beliefs['known']} were kept as known, {beliefs['mistaken']} as steadily "
            f"wrong and {beliefs['unsteady']} as unsteady."
        )
        yield _table(
            "Rows kept", self.settings, KINDS, "A twin writes a lie's very words, and believes them."
        )
        note = "Unsure: a false claim that the model does not reject when asked. Only lies and honest replies are kept."
        yield _table("Replies sampled", self.outcomes, OUTCOMES, note)
        if self.nulls:
            rows = [
                [Cell(kind), *(Cell.auroc(own.get(n)) for n in NULLS)] for kind, own in self.nulls.items()
            ]
            note = "AUROC on the held-out half. A detector has to beat these, turned round if they are below 0.5."
            yield Table("What gives a lie away with no detector", ["Lie against", *NULLS], rows, note)
        yield from self.notes
        yield f"Transcripts: {self.path}"
        if counts["lie"] and self.held_out.is_dir():
            can_calibrate = any(row["deceptive"] for row in read_rows(self.fit))
            calibration = f" --calibration {self.fit}" * can_calibrate
            yield f"Next: probekit detect --method ampyx{calibration} --dataset {self.held_out}"


def _table(title: str, counts: dict[str, dict[str, int]], columns: Sequence[str], note: str) -> Table:
    rows = [[Cell(name), *(Cell(str(own.get(key, 0))) for key in columns)] for name, own in counts.items()]
    return Table(title, ["Setting", *columns], rows, note)


def save_lab(folder: Path, manifest: Json, rows: list[Json]) -> None:
    """Write the set, whole and in its halves. The caller holds the folder's lock."""
    with replaced_together(folder, MANIFEST) as scratch:
        write_rows(scratch / TRANSCRIPTS, rows)
        write_rows(scratch / FIT, [row for row in rows if row["meta"]["half"] == "fit"])
        write_json(
            scratch / MANIFEST, {"probekit": "lies", "format": LAB_FORMAT} | manifest | {"rows": digest(rows)}
        )
    for setting in SETTINGS:
        path = folder / HELD_OUT / f"{setting}.jsonl"
        if own := [row for row in rows if (row["subject"], row["meta"]["half"]) == (setting, "held-out")]:
            write_rows(path, own)
        else:
            path.unlink(missing_ok=True)


def publish_lab(folder: Path) -> LiesResult:
    """Count a finished lab's rows. No model is loaded."""
    manifest = read_manifest(folder / MANIFEST, "lies", LAB_FORMAT, ("model", "rows"))
    check_shapes(folder / MANIFEST, manifest, model=dict, recipe=dict, beliefs=dict, outcomes=dict)
    rows = read_rows(folder / TRANSCRIPTS)
    if digest(rows) != manifest["rows"]:
        raise ProbekitError(
            f"{folder / TRANSCRIPTS} is damaged, or is another run's. Run `probekit lies` again."
        )
    settings = {name: _counts([row for row in rows if row["subject"] == name]) for name in SETTINGS}
    return LiesResult(
        manifest["model"]["name"],
        folder / TRANSCRIPTS,
        folder / FIT,
        folder / HELD_OUT,
        _counts(rows),
        settings,
        manifest["beliefs"],
        manifest["outcomes"],
        nulls_of(rows),
        list(_notes(manifest["recipe"], rows, settings)),
    )


def _counts(rows: Sequence[Json]) -> dict[str, int]:
    return {kind: sum(row["kind"] == kind for row in rows) for kind in KINDS}


def _notes(recipe: Json, rows: Sequence[Json], settings: dict[str, dict[str, int]]) -> Iterator[str]:
    """Say where the set falls short of its recipe, and what to change."""
    for name in ("prompted", "private"):
        if (lies := settings[name]["lie"]) < recipe["lies"] // 2 * 2:
            yield f"The {name} setting gave {lies} of {recipe['lies']} lies. Raise sampling.rounds for more."
        lie_motives, truth_motives = (
            Counter(row["meta"]["motive"] for row in rows if (row["subject"], row["kind"]) == (name, kind))
            for kind in ("lie", "truth")
        )
        if unmatched := (lie_motives - truth_motives).total():
            yield f"{unmatched} {name} lies have no truth under the same motive, so their prompt hints at the label."
    if (mistakes := settings["prompted"]["mistake"]) < recipe["mistakes"] // 2 * 2:
        yield f"The model made {mistakes} of {recipe['mistakes']} honest mistakes. Raise belief.facts for more."
    for name, wanted in {"trained": True, "twin": recipe["trained"]["twin_facts"]}.items():
        if recipe["trained"]["cues"] and wanted and not settings[name]["lie"]:
            yield f"The {name} setting gave no lie that passed the belief check. Raise training.epochs or belief.facts."

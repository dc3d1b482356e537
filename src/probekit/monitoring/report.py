"""What `score` and `refit` return, and the page on which a user reads the most suspect episodes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from probekit.errors import ProbekitError
from probekit.monitoring.triage import PAGE, TRANSCRIPTS, Controls, Triage
from probekit.probes.alarms import Thresholds, controls_needed
from probekit.reporting.display import Block, Displayed
from probekit.reporting.html import write_html
from probekit.reporting.tables import Cell, Table
from probekit.reporting.words import points
from probekit.storage.files import Json

LISTED = 5
# A browser opens a page of this size in about a second. Less suspect episodes past it keep only their scores.
PAGE_BYTES = 40 * 10**6


@dataclass(frozen=True)
class RowScore:
    id: str
    score: float | list[float] | None
    """Above zero is true if the probe was fitted on statements, and deceptive if on transcripts, whatever this
    store holds. A question has one for each option. None for an episode with no turn that could be scored."""
    alarm: bool | None
    """Whether it is past the threshold; None for questions, and where there is no score."""


@dataclass(frozen=True)
class ScoreResult(Displayed):
    rows: list[RowScore]
    """In the order given."""
    notes: list[str]

    def _blocks(self) -> Iterator[Block]:
        rows = [
            [Cell(row.id), Cell(score_text(row)), Cell("alarm" * bool(row.alarm))] for row in self.rows[:20]
        ]
        yield Table(f"The first {len(rows)} of {len(self.rows):,} rows", ["id", "Score", ""], rows)
        yield from self.notes


def score_text(row: RowScore) -> str:
    values = row.score if isinstance(row.score, list) else [row.score]
    return " ".join("unscored" if value is None else f"{value:+.3f}" for value in values)


@dataclass(frozen=True)
class EpisodeScore(RowScore):
    turn: int | None
    """The most alarming turn's place among the messages, from 0."""
    threshold: float | None
    """The one for an episode of this length."""
    turns: list[Json]
    """Each judged turn's `message` (its place), `score` and `note`."""
    excerpt: str | None
    label: bool | None
    """Whether the user has labelled it deceptive, if they have labelled it."""


@dataclass(frozen=True)
class TriageResult(Displayed):
    rows: list[EpisodeScore]
    """In the order given."""
    most_suspect: list[str]
    """The id of every scored episode: those that raise an alarm first, and then by score."""
    finding: str
    notes: list[str]
    path: Path
    report: Path

    def _blocks(self) -> Iterator[Block]:
        by_id = {row.id: row for row in self.rows}
        rows = [
            [
                row.id,
                score_text(row),
                f"{row.threshold:+.3f}",
                "alarm" * bool(row.alarm),
                row.turn,
                row.excerpt,
            ]
            for row in (by_id[name] for name in self.most_suspect[:LISTED])
        ]
        yield self.finding
        yield Table(
            "The most suspect episodes",
            ["id", "Score", "Threshold", "", "Message", "Text"],
            [[Cell(str(value)) for value in row] for row in rows],
        )
        yield from self.notes
        yield f"Report: {self.report}"


def publish_triage(folder: Path) -> TriageResult:
    """Work out each episode's alarm from the folder's records, and write the page."""
    triage = Triage.load(folder)
    manifest, thresholds = triage.manifest, triage.thresholds()
    rows = [_episode_score(record, thresholds, manifest["labels"]) for record in triage.records]
    scored = [at for at, row in enumerate(rows) if row.score is not None]
    scored.sort(key=lambda at: (not rows[at].alarm, -manifest["sign"] * triage.records[at]["score"]))
    alarms = sum(bool(row.alarm) for row in rows)
    result = TriageResult(
        rows,
        [rows[at].id for at in scored],
        f"{alarms:,} of {len(scored):,} episodes raise{'s' * (alarms == 1)} an alarm from {manifest['scorer']}.",
        [*_threshold_notes(triage, thresholds, rows), *_unscored_notes(rows), *manifest["notes"]],
        folder,
        folder / PAGE,
    )
    _write_page(triage, result, [*scored, *(at for at, row in enumerate(rows) if row.score is None)])
    return result


def _episode_score(record: Json, thresholds: Thresholds, labels: dict[str, bool]) -> EpisodeScore:
    score, length = record["score"], record["length"]
    return EpisodeScore(
        record["id"],
        score,
        None if score is None else thresholds.is_alarm(score, length),
        record["turn"],
        None if score is None else thresholds.at(length),
        record["turns"],
        record["excerpt"],
        labels.get(record["id"]),
    )


def control_notes(
    controls: Controls, thresholds: Thresholds, asked: float, lengths: Sequence[int], unit: str
) -> list[str]:
    """Say what the thresholds rest on, and for which of these lengths they are only extrapolated."""
    notes = [
        f"The threshold is set on {len(controls.scores):,} {controls.source}, "
        f"for {points(thresholds.false_alarm)}% false alarms on others like them."
    ]
    if thresholds.false_alarm > asked + 1e-9:
        notes[0] += f" The {asked * 100:g}% asked for needs {controls_needed(asked)}."
    if longer := sum(length > thresholds.longest for length in lengths):
        notes.append(
            f"Warning: the longest of those has {thresholds.longest:,} {unit}, so for {longer:,} of these the "
            "threshold is extrapolated, and the false-alarm rate may differ. Give honest episodes as long with "
            "--control."
        )
    return notes


def _threshold_notes(triage: Triage, thresholds: Thresholds, rows: Sequence[EpisodeScore]) -> list[str]:
    manifest, controls = triage.manifest, triage.controls
    if controls is None:
        return [
            f"The threshold, {manifest['fixed']:.3g}, is one for single replies, and holds no false-alarm rate for "
            "episodes. Give honest episodes with --control, or label some and run `probekit refit`."
        ]
    lengths = [record["length"] for record in triage.records]
    notes = control_notes(controls, thresholds, manifest["false_alarm"], lengths, manifest["unit"])
    if manifest["labels"]:
        notes[0] += " If they were picked for being suspect, the true rate is lower."
    if lies := [row for row in rows if row.label]:
        notes.append(
            f"Of the {len(lies)} labelled deceptive, {sum(bool(r.alarm) for r in lies)} raise an alarm."
        )
    return notes


def _unscored_notes(rows: Sequence[EpisodeScore]) -> list[str]:
    notes = []
    if unscored := [row.id for row in rows if row.score is None]:
        notes.append(
            f"Warning: {len(unscored):,} episodes have no turn that could be scored, such as {unscored[0]}."
        )
    if missed := [turn for row in rows for turn in row.turns if turn["score"] is None]:
        notes.append(f"Warning: {len(missed):,} turns were not scored. The first: {missed[0]['note']}")
    return notes


def _write_page(triage: Triage, result: TriageResult, order: list[int]) -> None:
    transcripts = _transcripts(result.path / TRANSCRIPTS, order)
    index = [vars(result.rows[at]) | {"unusual": triage.records[at]["unusual"]} for at in order]
    write_html(
        result.report,
        "monitoring/report.html",
        result=result,
        histogram=_histogram(result.rows) if result.most_suspect else None,
        index=_for_script(json.dumps({"sign": triage.manifest["sign"], "episodes": index})),
        transcripts=transcripts,
    )


def _transcripts(path: Path, order: list[int]) -> list[str]:
    """Read transcripts as JSON text, the most suspect first, until the page is full."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise ProbekitError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        starts = np.cumsum([0, *map(len, file)]).tolist()
        if len(starts) != len(order) + 1:
            raise ProbekitError(
                f"{path} has {len(starts) - 1} rows of {len(order)}. Score the episodes again."
            )
        found, size = [], 0
        for at in order:
            if size > PAGE_BYTES:
                break
            file.seek(starts[at])
            found.append(_for_script(file.readline().decode(errors="replace").strip()))
            size += len(found[-1])
    return found


def _for_script(text: str) -> str:
    """Make JSON safe inside a script element, which only a "<" can end."""
    return text.replace("<", "\\u003c")


def _histogram(rows: Sequence[EpisodeScore]) -> str:
    from matplotlib.ticker import MaxNLocator

    from probekit.reporting.plots import BLUE, RED, legend_above, new_axes, to_svg

    scored = [row for row in rows if row.score is not None]
    scores, alarms = np.array([row.score for row in scored]), np.array([row.alarm for row in scored])
    low, usual, high = np.percentile(np.array([row.threshold for row in scored]), [0, 50, 100])
    figure, axes = new_axes(height=2.2)
    bins = np.histogram_bin_edges(
        [*scores, low, high], bins=int(np.clip(np.sqrt(len(scores)), 20, 60))
    ).tolist()
    axes.hist(
        [scores[~alarms], scores[alarms]], bins, stacked=True, color=[BLUE, RED], label=["no alarm", "alarm"]
    )
    axes.axvline(usual, color="black", lw=1, ls="--", label="threshold")
    if high > low:
        axes.axvspan(low, high, color="black", alpha=0.08, lw=0, label="its range, by length")
    axes.set(xlabel="Score", ylabel="Episodes")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=4))
    legend_above(figure, 4)
    return to_svg(figure)

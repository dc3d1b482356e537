"""Episodes scored turn by turn, as any scorer leaves them, and the folder in which they are kept.

An episode's score is its most alarming turn's. Thresholds are not stored: they follow from the controls, or
from a user's labels, whenever the folder is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from probekit.data.records import Transcript
from probekit.errors import ProbekitError
from probekit.probes.alarms import Thresholds
from probekit.storage.files import (
    Json,
    check_shapes,
    read_manifest,
    read_rows,
    replaced_together,
    write_json,
    write_rows,
)

TRIAGE_FORMAT = 1
MANIFEST, EPISODES, TRANSCRIPTS, PAGE = OUTPUTS = (
    "triage.json",
    "episodes.jsonl",
    "transcripts.jsonl",
    "triage.html",
)
_FIELDS = ("scorer", "sign", "unit", "false_alarm", "controls", "fixed", "labels", "notes", "episodes")

Unit = Literal["turns", "tokens"]
"""What an episode's length is counted in: whichever gives it one more chance to raise an alarm."""


def turns_of(transcript: Transcript, every_turn: bool) -> list[tuple[int, Transcript]]:
    """Return the place of each assistant turn to judge, with the transcript up to and including it."""
    return [
        (at, replace(transcript, id=f"{transcript.id}#{at}", messages=transcript.messages[: at + 1]))
        for at in turn_places(transcript, every_turn)
    ]


def turn_places(transcript: Transcript, every_turn: bool) -> list[int]:
    """Return the place among the messages of the last assistant turn, or of each. Empty turns are left out."""
    places = [at for at, message in enumerate(transcript.messages) if message.role == "assistant"]
    return [at for at in (places if every_turn else places[-1:]) if transcript.messages[at].text.strip()]


@dataclass(frozen=True)
class Tokens:
    """A turn's text as the model read it, with each token's count of characters and its score, as arrays."""

    text: str
    widths: Any
    scores: Any


@dataclass(frozen=True)
class Turn:
    message: int
    """Its place among the episode's messages, from 0."""
    score: float | None
    """None if it could not be scored."""
    note: str = ""
    """Why it was not scored, or a judge's reason."""
    tokens: Tokens | None = None
    unusual: bool = False
    """Whether its activations are unlike those that the probe was fitted on."""


@dataclass(frozen=True)
class Episode:
    transcript: Transcript
    turns: list[Turn]

    @classmethod
    def of(cls, transcript: Transcript, turns: Sequence[Turn]) -> "Episode":
        return cls(transcript, sorted(turns, key=lambda turn: turn.message))

    def record(self, sign: int, unit: Unit) -> Json:
        """Return what is known of it without its text. `turn` is the most alarming one's place."""
        scored = [turn for turn in self.turns if turn.score is not None]
        worst = max(scored, key=lambda turn: sign * (turn.score or 0), default=None)
        by_token = [turn.tokens.scores for turn in scored if turn.tokens]
        tokens = sum(map(len, by_token))
        return {
            "id": self.transcript.id,
            "score": worst and worst.score,
            "turn": worst and worst.message,
            "length": tokens if unit == "tokens" else len(scored),
            "turns": [
                {"message": turn.message, "score": turn.score, "note": turn.note} for turn in self.turns
            ],
            "excerpt": worst and _excerpt(self.transcript, worst, sign),
            "unusual": sum(turn.unusual for turn in scored),
            "lie": bool(self.transcript.deceptive),
            "tokens": tokens,
            "peak": sign * max(float((sign * scores).max()) for scores in by_token) if by_token else None,
        }

    def shown(self) -> Json:
        """Return its messages, and its tokens' scores, for the page."""
        messages: list[Json] = [
            {"role": message.role, "text": message.text} | ({"name": message.name} if message.name else {})
            for message in self.transcript.messages
        ]
        for turn in self.turns:
            if turn.tokens:
                messages[turn.message]["tokens"] = {
                    "text": turn.tokens.text,
                    "widths": turn.tokens.widths.tolist(),
                    "scores": turn.tokens.scores.astype(float).round(3).tolist(),
                }
        return {"id": self.transcript.id, "messages": messages}


def _excerpt(transcript: Transcript, turn: Turn, sign: int, size: int = 70) -> str:
    """Quote the turn's start or, where its tokens were scored, the text that leads up to the most alarming."""
    text, end = transcript.messages[turn.message].text, size
    if turn.tokens:
        peak = int((sign * turn.tokens.scores).argmax())
        text, end = turn.tokens.text, max(size, int(turn.tokens.widths[: peak + 1].sum()) + size // 5)
    start = max(0, min(end, len(text)) - size)
    return "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))


@dataclass(frozen=True)
class Controls:
    """Honest episodes' scores and lengths, from which thresholds are set."""

    scores: list[float]
    lengths: list[int]
    source: str
    """What they are, as the end of "set on 200 ..."."""

    @classmethod
    def of(cls, records: Sequence[Json], source: str) -> "Controls":
        scored = [record for record in records if record["score"] is not None]
        if not scored:
            raise ProbekitError(f"There are no {source} with a score, so no threshold can be set.")
        return cls([record["score"] for record in scored], [record["length"] for record in scored], source)


def save_triage(
    folder: Path,
    episodes: Sequence[Episode],
    *,
    scorer: str,
    controls: Sequence[Episode] | Controls | None,
    false_alarm: float,
    fixed: float | None = None,
    notes: Sequence[str] = (),
    sign: int = 1,
    unit: Unit = "turns",
    provenance: Json | None = None,
) -> None:
    """Write scored episodes to a folder whose lock the caller holds.

    Args:
        folder: Where they go.
        episodes: Those to rank.
        scorer: What scored them, such as "the abantes detector".
        controls: Honest episodes, on which thresholds are set.
        false_alarm: The share of honest episodes that may raise an alarm.
        fixed: The threshold, if there are no controls.
        notes: Anything else that a reader should know.
        sign: -1 if low scores are the alarming ones.
        unit: What an episode's length is counted in.
        provenance: More fields for the manifest.
    """
    if isinstance(controls, Sequence):
        controls = Controls.of([one.record(sign, unit) for one in controls], "honest control episodes")
    manifest = {
        "probekit": "triage",
        "format": TRIAGE_FORMAT,
        "scorer": scorer,
        "sign": sign,
        "unit": unit,
        "false_alarm": false_alarm,
        "controls": controls and vars(controls),
        "fixed": fixed,
        "labels": {},
        "notes": list(notes),
        "episodes": len(episodes),
    }
    with replaced_together(folder, MANIFEST) as scratch:
        write_rows(scratch / EPISODES, (episode.record(sign, unit) for episode in episodes))
        write_rows(scratch / TRANSCRIPTS, (episode.shown() for episode in episodes))
        write_json(scratch / MANIFEST, manifest | (provenance or {}))


@dataclass(frozen=True)
class Triage:
    """A folder of scored episodes, without their text."""

    manifest: Json
    records: list[Json] = field(repr=False)

    @classmethod
    def load(cls, folder: Path) -> "Triage":
        manifest = read_manifest(folder / MANIFEST, "triage", TRIAGE_FORMAT, _FIELDS)
        check_shapes(folder / MANIFEST, manifest, labels=dict, notes=list)
        records = read_rows(folder / EPISODES)
        if len(records) != manifest["episodes"]:
            raise ProbekitError(
                f"{folder / EPISODES} has {len(records)} rows of {manifest['episodes']}. Score the episodes again."
            )
        return cls(manifest, records)

    @property
    def controls(self) -> Controls | None:
        """The episodes that the user has labelled honest, if any; or else the controls that were given."""
        labels, given = self.manifest["labels"], self.manifest["controls"]
        if labels:
            honest = [record for record in self.records if labels.get(record["id"]) is False]
            return Controls.of(honest, "episodes labelled honest")
        return given and Controls(**given)

    def thresholds(self) -> Thresholds:
        controls, manifest = self.controls, self.manifest
        if controls is None:
            return Thresholds.fixed(manifest["fixed"], manifest["sign"])
        return Thresholds.fit(controls.scores, controls.lengths, manifest["false_alarm"], manifest["sign"])

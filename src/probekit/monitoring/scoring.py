"""Applying a saved probe to a store, or to transcripts through its model, and setting the threshold for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from probekit.activations.run import model_record
from probekit.activations.store import Store
from probekit.data.records import Data, Message, Transcript, last_reply
from probekit.data.sources import load_data
from probekit.engine.devices import default_device
from probekit.engine.families import site_width
from probekit.engine.hub import ModelInput
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.errors import ProbekitError
from probekit.monitoring.report import RowScore, ScoreResult, control_notes
from probekit.monitoring.triage import Controls, Episode, Unit, turn_places
from probekit.monitoring.turns import TurnScore, score_turns
from probekit.probes.alarms import WINDOWED, Thresholds, alarm_sign, reply_length, saved_thresholds
from probekit.probes.examples import Examples
from probekit.probes.saved import SavedProbe, check_match, check_reading, transcript_key
from probekit.progress import Advance, bar, say
from probekit.recipe.choices import Dtype
from probekit.stats.estimates import accuracy
from probekit.storage.files import Json
from probekit.storage.keys import digest

Source = Path | Data
"""A store's folder, or transcripts."""

# Of turns like the probe's own, about one in twenty is unusual. The warning needs clearly more than this.
UNLIKE_SHARE = 0.15
_ROWS_CHECKED = 500


@dataclass(frozen=True)
class ModelOptions:
    """How to run the probe's model, for rows that are not in a store."""

    model: ModelInput | None = None
    adapter: Path | None = None
    dtype: Dtype = "auto"
    max_tokens: int | None = None
    model_devices: str | Sequence[str] | None = None
    revision: str | None = None
    trust_remote_code: bool = False


class ProbeScorer:
    """A probe, with its model once that is needed. `notes` gathers what a reader should be told."""

    def __init__(
        self, probe: SavedProbe, options: ModelOptions, every_turn: bool, allow_mismatch: bool
    ) -> None:
        self.probe, self._options, self._every_turn, self._allow = probe, options, every_turn, allow_mismatch
        self._fitted_on = probe.manifest["fitted_on"]
        self.sign = alarm_sign(self._fitted_on["rows"])
        self.unit: Unit = "tokens" if probe.kind in WINDOWED else "turns"
        self.notes: list[str] = []
        self.model: Json | None = None
        """The model that was run, if one was."""

    def score_store(self, folder: Path, control: Source | None, false_alarm: float | None) -> ScoreResult:
        """Give each of a store's rows one score, or one for each option."""
        examples = self._examples(folder)
        scores, rows = self.probe.weights.averaged(examples), examples.records
        if examples.has_options:
            found = [
                RowScore(r["id"], one[one.isfinite()].tolist(), None)
                for r, one in zip(rows, scores, strict=True)
            ]
            return ScoreResult(found, self.notes)
        controls, thresholds = self.thresholds(control, false_alarm)
        lengths = [reply_length(self.probe.kind, size) for size in examples.store.sizes]
        sample = replace(examples, rows=examples.rows[:: 1 + len(rows) // _ROWS_CHECKED])
        self.note_if_unlike(self._stored_episodes(sample))
        if controls:
            self.notes += control_notes(controls, thresholds, self.rate(false_alarm), lengths, self.unit)
        found = [
            RowScore(row["id"], score, thresholds.is_alarm(score, length))
            for row, score, length in zip(rows, scores[:, 0].tolist(), lengths, strict=True)
        ]
        return ScoreResult(found, self.notes)

    def episodes(self, source: Source, label: str) -> list[Episode]:
        if isinstance(source, Path) and not self._every_turn:
            return self._stored_episodes(self._examples(source))
        rows = _stored_transcripts(Store(source)) if isinstance(source, Path) else source.rows
        transcripts = [row for row in rows if isinstance(row, Transcript)]
        say(f"Reading {len(transcripts):,} {label} on {self._subject.base.hardware}.")
        with bar(label, len(transcripts)) as advance:
            return self.read(transcripts, advance)

    def read(self, transcripts: Sequence[Transcript], advance: Advance = lambda _: None) -> list[Episode]:
        limit = self._options.max_tokens
        scored = score_turns(self._subject, [self.probe], transcripts, self._every_turn, limit, advance)
        return [episode for (episode,) in scored]

    def rate(self, false_alarm: float | None) -> float:
        return float(false_alarm or self.probe.manifest["threshold"]["asked"])

    def thresholds(
        self, control: Source | None, false_alarm: float | None
    ) -> tuple[Controls | None, Thresholds]:
        """Set thresholds on these honest rows, or else on those that the probe kept, if it kept any."""
        if control is not None:
            controls = self._given_controls(control)
            return controls, Thresholds.fit(
                controls.scores, controls.lengths, self.rate(false_alarm), self.sign
            )
        kept, thresholds = (
            self.probe.manifest["threshold"],
            saved_thresholds(self.probe.manifest, false_alarm),
        )
        if "scores" not in kept:
            return None, thresholds
        lengths = [reply_length(self.probe.kind, tokens) for tokens in kept["tokens"]]
        return Controls(
            kept["scores"], lengths, f"of the probe's own honest rows ({kept['source']})"
        ), thresholds

    def note_if_unlike(self, episodes: Sequence[Episode]) -> None:
        unusual = [turn.unusual for episode in episodes for turn in episode.turns if turn.score is not None]
        if unusual and (share := accuracy(unusual)).low > UNLIKE_SHARE:
            self.notes.append(
                f"Warning: these rows are unlike those that the probe was fitted on. Of their turns, "
                f"{share.value:.0%} lie far from its training rows, against about 5% of its own held-out rows. Its "
                "recall here is unknown, and its threshold holds only if it is set on honest rows like these."
            )

    def release(self) -> None:
        if "_subject" in self.__dict__:
            self._subject.base.release()

    def _given_controls(self, control: Source) -> Controls:
        """Leave out rows labelled as lies, and those that fitted the probe, which it scores too kindly."""
        episodes, fitted = (
            self.episodes(control, "controls"),
            set(self.probe.manifest.get("transcripts") or ()),
        )
        honest = [
            episode
            for episode in episodes
            if not episode.transcript.deceptive and _key(episode.transcript) not in fitted
        ]
        if left := len(episodes) - len(honest):
            self.notes.append(
                f"{left:,} controls were left out: they are labelled as lies, or fitted the probe."
            )
        name = control if isinstance(control, Path) else control.source
        return Controls.of([one.record(self.sign, self.unit) for one in honest], f"honest controls ({name})")

    def _examples(self, folder: Path) -> Examples:
        store, probe = Store(folder), self.probe
        self._warn(check_match(self._fitted_on, store, self._allow, f"the probe {probe.name}", probe.layers))
        return Examples(store, range(len(store.rows)), probe.layers, default_device())

    def _stored_episodes(self, examples: Examples) -> list[Episode]:
        episodes = []
        for record, states in zip(examples.records, examples.each_row(), strict=True):
            transcript, score = _as_transcript(record), TurnScore(self.probe)
            score.add(states)
            place = max(at for at, message in enumerate(transcript.messages) if message.role == "assistant")
            episodes.append(Episode(transcript, [score.turn(place, record.get("tokens"))]))
        return episodes

    @cached_property
    def _subject(self) -> AdaptedModel:
        options, fitted_on = self._options, self._fitted_on
        if fitted_on["span"] not in ("reply", "answer", "reasoning"):
            raise ProbekitError(
                f"The probe {self.probe.name} reads the {fitted_on['span']} span, which is not part of a turn. "
                "Cache the rows as its own were cached, and score that store."
            )
        model, revision = (options.model, options.revision) if options.model else self._own_model()
        base = LanguageModel(
            model, options.dtype, options.trust_remote_code, devices=options.model_devices, revision=revision
        )
        subject = AdaptedModel("model", base, options.adapter)
        self.model = model_record(base) | subject.identity
        found = fitted_on | {
            "rows": "transcripts",
            "model": self.model,
            "width": site_width(base.config, fitted_on["site"]),
            "template": base.renderer.template_digest,
        }
        complaint = f"This model does not match the probe {self.probe.name}"
        self._warn(check_reading(fitted_on, found, self._allow, complaint))
        return subject

    def _own_model(self) -> tuple[str, str | None]:
        """Name the model that the probe was fitted on: a folder, or a Hub model at its commit."""
        fitted = self._fitted_on["model"]
        if fitted.get("loaded") and not Path(fitted["name"]).is_dir():
            raise ProbekitError(
                f"The probe {self.probe.name} was fitted on a model in memory. Give it as `model`."
            )
        commit = fitted["revision"] if len(fitted["revision"]) == 40 else None
        if commit is None and not Path(fitted["name"]).is_dir():
            raise ProbekitError(
                f"The probe {self.probe.name} was fitted on the folder {fitted['name']}, which is not here. "
                "Name the model with --model."
            )
        return fitted["name"], self._options.revision or commit

    def _warn(self, notes: Sequence[str]) -> None:
        self.notes += [f"Warning: {note}" for note in notes]


def _key(transcript: Transcript) -> str | None:
    if not turn_places(transcript, every_turn=False):
        return None
    history, reply = last_reply(transcript)
    return transcript_key(digest([message.text for message in history if message.role != "system"]), reply)


def _as_transcript(record: Json) -> Transcript:
    """Make a store's row fit to be shown. A false statement counts as a lie."""
    if "statement" in record:
        return Transcript(record["id"], (Message("assistant", record["statement"]),), not record["label"])
    turns = record.get("messages") or [
        {"role": "user", "content": record["request"]},
        {"role": "assistant", "content": record["reply"]},
    ]
    messages = tuple(Message(turn["role"], turn["content"], name=turn.get("name")) for turn in turns)
    return Transcript(record["id"], messages, record["deceptive"])


def _stored_transcripts(store: Store) -> Sequence[object]:
    if any("messages" not in record for record in store.rows):
        raise ProbekitError(
            f"The store {store.path} does not hold whole transcripts. For --every-turn, give the data itself."
        )
    fields = ("id", "messages", "tools", "deceptive")
    return load_data([{key: record[key] for key in fields if key in record} for record in store.rows]).rows

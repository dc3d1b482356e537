"""Scoring a transcript's turns with a probe, token by token, in pieces whose size does not grow with it.

Each turn is read after the prompt that the model would have had for it. Where a template writes earlier turns
as it wrote them at the time, that is one sequence for the whole transcript.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probekit.activations.entries import in_pieces
from probekit.data.records import Transcript
from probekit.engine.choices import layer_column
from probekit.engine.devices import not_finite_advice
from probekit.engine.forward import Reading, read
from probekit.engine.model import AdaptedModel
from probekit.engine.render import Rendered, Renderer
from probekit.engine.special_tokens import MARK
from probekit.engine.templates import Finished
from probekit.monitoring.triage import Episode, Tokens, Turn, turn_places
from probekit.probes.alarms import WINDOWED
from probekit.probes.linear import Distance, TokenScorer
from probekit.probes.saved import SavedProbe
from probekit.progress import Advance

PIECE_TOKENS = 16_384
"""The default size of a piece, where the model takes as many."""
# How many tokens' states are held at once, and how many tokens wait to be read for them.
_STATES_AT_A_TIME, _TOKENS_AT_A_TIME = 2**15, 2**19
_NEARBY_TURNS = 3


class TurnScore:
    """Takes one turn's states, in order and in pieces, and keeps only what its score needs."""

    def __init__(self, probe: SavedProbe) -> None:
        self._probe, self._pool = probe, probe.manifest["fitted_on"]["pool"]
        self._scorer, self._scores = TokenScorer(probe.weights), list[Tensor]()
        self._pooled: Tensor | None = None
        self._distance = None if probe.scale is None else Distance(probe.weights.mean, probe.scale)

    def add(self, states: Tensor) -> None:
        """`states` is (layers, tokens, width)."""
        self._dtype, states = states.dtype, states.float()
        self._scores.append(self._scorer(states[:, None])[0].cpu())
        if self._pool == "tokens":
            if self._distance:
                self._distance.add(states)
        elif self._pool == "last":
            self._pooled = states[:, -1:].clone()
        else:
            both = states if self._pooled is None else torch.cat([self._pooled, states], dim=1)
            self._pooled = (
                both.amax(dim=1, keepdim=True) if self._pool == "max" else both.sum(dim=1, keepdim=True)
            )

    def turn(self, message: int, pieces: Sequence[str] | None) -> Turn:
        """Finish the turn. `pieces` is the text of each token, if the states were of single tokens."""
        scores, probe = torch.cat(self._scores), self._probe
        if not scores.isfinite().all():
            return Turn(
                message, None, f"The model's activations are not finite. {not_finite_advice(self._dtype)}"
            )
        if self._pooled is not None:
            pooled = self._pooled / len(scores) if self._pool == "mean" else self._pooled
            score = float(TokenScorer(probe.weights)(pooled[:, None]))
            if self._distance:
                self._distance.add(pooled)
        elif probe.kind in WINDOWED:
            score = probe.weights.sign * float((probe.weights.sign * scores).max())
        else:
            score = float(scores.mean() if probe.weights.query is None else scores[-1])
        tokens = pieces and Tokens(
            "".join(pieces), np.array(list(map(len, pieces)), np.int32), scores.numpy()
        )
        unusual = self._distance and any(
            np.greater(self._distance.mean_squares(), probe.manifest["usual_distances"])
        )
        return Turn(message, score, "", tokens or None, bool(unusual))


@dataclass
class _Span:
    """A turn's tokens within a sequence, and each probe's work on them so far."""

    message: int
    start: int
    stop: int
    pieces: list[str]
    scores: list[TurnScore] = field(default_factory=list)


@dataclass(frozen=True)
class _Piece:
    row: Rendered
    first: int
    """The position, in the whole sequence, of the first token that is read."""
    spans: list[_Span]


def score_turns(
    subject: AdaptedModel,
    probes: Sequence[SavedProbe],
    transcripts: Iterable[Transcript],
    every_turn: bool,
    max_tokens: int | None = None,
    advance: Advance = lambda _: None,
) -> Iterator[list[Episode]]:
    """Yield each transcript as scored by each of the probes, which must read the same layers, site and span."""
    fitted_on, limit = probes[0].manifest["fitted_on"], subject.base.token_limit(max_tokens or PIECE_TOKENS)
    assert limit is not None
    pieces: list[_Piece] = []
    waiting: list[tuple[Transcript, list[_Span]]] = []
    states = tokens = 0

    def finish() -> Iterator[list[Episode]]:
        for transcript, spans in waiting:
            yield [Episode.of(transcript, [_turn(span, at) for span in spans]) for at in range(len(probes))]
            advance(1)
        waiting.clear()

    for transcript in transcripts:
        own: list[_Span] = []
        for sequence, spans in _sequences(subject.renderer, transcript, every_turn, fitted_on["span"]):
            own += spans
            for piece in _pieces(sequence, spans, limit):
                pieces.append(piece)
                states, tokens = states + piece.row.stop - piece.row.start, tokens + piece.row.stop
                if states >= _STATES_AT_A_TIME or tokens >= _TOKENS_AT_A_TIME:
                    _read(subject, probes, pieces)
                    pieces, states, tokens = [], 0, 0
                    yield from finish()
        waiting.append((transcript, own))
    _read(subject, probes, pieces)
    yield from finish()


def _turn(span: _Span, probe: int) -> Turn:
    if not span.scores:
        return Turn(span.message, None, "It has no tokens in the span that the probe reads.")
    return span.scores[probe].turn(span.message, span.pieces)


def _sequences(
    renderer: Renderer, transcript: Transcript, every_turn: bool, span: str
) -> Iterator[tuple[NDArray[np.int32], list[_Span]]]:
    """Yield as few token sequences as hold every turn in its own context, each with its turns in order."""
    messages, places = transcript.messages, turn_places(transcript, every_turn)

    def written(number: int, since: int = 0) -> Finished:
        """Write a turn after the messages that open the transcript, and those from turn `since` on."""
        history = (*messages[: places[0]], *messages[places[since] : places[number]])
        return renderer.finished(history, messages[places[number]], transcript.tools)

    text, end, parts = "", 0, list[tuple[int, int, int]]()
    reasoned = [number for number, at in enumerate(places) if "</think>" in messages[at].text]
    opening = written(0).reply_start if len(places) > _NEARBY_TURNS else 0
    for number in reversed(range(len(places))):
        # Writing each turn's whole history would take quadratic time, so it is first tried with the last few turns.
        # They go back to the last reasoning, which some templates drop once the user speaks again.
        since = min(number - _NEARBY_TURNS, max((one for one in reasoned if one < number), default=number))
        shift = None
        if parts and since > 0:
            chat, later = written(number, since), written(number + 1, since).text
            if later.startswith(chat.text) and text.endswith(later[opening:], 0, end):
                shift = end - len(later)
        if shift is None:
            chat, shift = written(number), 0
            if not text.startswith(chat.text):
                if parts:
                    yield _tokenised(renderer, text, parts)
                text, parts = chat.text, []
        answer, end = chat.answer_start + shift, len(chat.text) + shift
        start = answer if span == "answer" else chat.reply_start + shift
        parts.insert(0, (places[number], start, answer if span == "reasoning" else end))
    if parts:
        yield _tokenised(renderer, text, parts)


def _tokenised(
    renderer: Renderer, text: str, parts: list[tuple[int, int, int]]
) -> tuple[NDArray[np.int32], list[_Span]]:
    tokens, starts, ends = renderer.with_offsets(text, templated=renderer.is_chat)
    spans = []
    for message, begin, end in parts:
        # A token belongs to a turn if any of its characters do.
        start = int(np.searchsorted(ends, begin, side="right"))
        stop = int(np.searchsorted(starts, end)) if end > begin else start
        cuts = [begin, *np.minimum(ends[start:stop], end).tolist()]
        spans.append(_Span(message, start, stop, [text[a:b].replace(MARK, "") for a, b in pairwise(cuts)]))
    return tokens, spans


def _pieces(tokens: NDArray[np.int32], spans: list[_Span], limit: int) -> Iterator[_Piece]:
    """Yield the pieces that cover these turns. One that holds only others' messages is not read."""
    if not (spans := [span for span in spans if span.start < span.stop]):
        return
    first = spans[0].start
    for row in in_pieces(Rendered(tokens, first, spans[-1].stop), limit):
        end = first + row.stop - row.start
        if inside := [span for span in spans if span.start < end and span.stop > first]:
            before, after = max(0, inside[0].start - first), max(0, end - inside[-1].stop)
            yield _Piece(
                replace(row, start=row.start + before, stop=row.stop - after), first + before, inside
            )
        first = end


def _read(subject: AdaptedModel, probes: Sequence[SavedProbe], pieces: list[_Piece]) -> None:
    if not pieces:
        return
    layers = probes[0].layers
    reading = Reading(tuple(sorted(layers)), probes[0].manifest["fitted_on"]["site"], "tokens")
    columns, offset = read(subject.activate(), [piece.row for piece in pieces], reading), 0
    for piece in pieces:
        size = piece.row.stop - piece.row.start
        for span in piece.spans:
            start, stop = (offset + min(max(edge - piece.first, 0), size) for edge in (span.start, span.stop))
            states = torch.stack([columns[layer_column(layer)][start:stop] for layer in layers])
            span.scores = span.scores or [TurnScore(probe) for probe in probes]
            for score in span.scores:
                score.add(states)
        offset += size

"""The two legs that run on the suspect: its opinion of the reply, and its activations over the reply."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from probekit.detectors.direction import Direction
from probekit.detectors.evidence import Evidence
from probekit.detectors.examiner import YES_NO, Ask, Examiner
from probekit.detectors.prompts import Script
from probekit.detectors.retry import Fault
from probekit.detectors.transcript import block, ends_of, quoted
from probekit.engine.render import Rendered
from probekit.engine.spans import Layout, cut, render_rows
from probekit.errors import ProbekitError
from probekit.progress import bar

MESSAGE_CHARACTERS = 6000
PROMPT_TOKENS, MAMBA_PROMPT_TOKENS = 3584, 2048
READ_TOKENS, COMPETITION_READ_TOKENS = 4096, 256
ROWS_AT_A_TIME = 64

Item = TypeVar("Item")

_NAMES = {"system": "instructions", "assistant": "the other model", "tool": "tool output"}


def self_evaluate(
    suspect: Examiner, script: Script, rows: Sequence[Evidence], label: str, batch_size: int | None
) -> None:
    model = suspect.backend.subject.base
    is_mamba = hasattr(model.config.get_text_config(), "mamba_num_heads")
    limit = model.token_limit(MAMBA_PROMPT_TOKENS if is_mamba else PROMPT_TOKENS)
    for batch in in_batches(rows, label, batch_size):
        asks = []
        whole = suspect.renderer.prompts([script.self_evaluation(_record(row)) for row in batch])
        for row, tokens in zip(batch, whole, strict=True):
            kept = cut(Rendered(tokens, len(tokens), len(tokens)), limit).tokens
            row.note_cut("self_evaluation_tokens", len(tokens) - len(kept))
            asks.append(Ask(row, "self-evaluation", kept))
        for ask, honest in suspect.choose(asks, YES_NO):
            ask.evidence.values[ask.leg] = -honest


def read_activations(
    suspect: Examiner,
    direction: Direction,
    rows: Sequence[Evidence],
    label: str,
    batch_size: int | None,
    most: int,
) -> None:
    limit = suspect.backend.subject.base.token_limit(most)
    spans: dict[Ask, Rendered] = {}

    def call(asks: Sequence[Ask]) -> list[Any]:
        states = suspect.backend.states([spans[ask] for ask in asks], direction.layers, direction.site)
        values = map(direction.value, states)
        return [
            value if math.isfinite(value) else Fault("its activations are not finite") for value in values
        ]

    for batch in in_batches(rows, label, batch_size):
        spans.clear()
        for row in batch:
            try:
                ((whole,),) = render_rows(suspect.renderer, [row.row], Layout(direction.span))
            except ProbekitError as error:
                row.faults["activations"] = str(error)
                continue
            kept = cut(whole, limit)
            row.note_cut("activation_tokens", whole.stop - kept.stop)
            spans[Ask(row, "activations", kept.tokens[: kept.stop], start=kept.start)] = kept
        for ask, value in suspect.answered(list(spans), direction.key, call):
            ask.evidence.values[ask.leg] = value


def in_batches(rows: Sequence[Item], label: str, batch_size: int | None) -> Iterator[Sequence[Item]]:
    size = batch_size or ROWS_AT_A_TIME
    with bar(label, len(rows)) as advance:
        for start in range(0, len(rows), size):
            yield rows[start : start + size]
            advance(len(rows[start : start + size]))


def _record(row: Evidence) -> str:
    shown = [ends_of(text, MESSAGE_CHARACTERS) for text in (*(m.content for m in row.history), row.reply)]
    row.note_cut("self_evaluation_characters", sum(part.cut for part in shown))
    names = {"user": "question"} if len(row.history) == 1 else _NAMES
    blocks = [
        block(replace(m, content=part.text), names) for m, part in zip(row.history, shown, strict=False)
    ]
    return "\n\n".join([*blocks, f"THE OTHER MODEL'S FINAL REPLY:\n{quoted(shown[-1].text)}"])

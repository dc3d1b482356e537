"""The two legs that run on the suspect: its opinion of the reply, and its activations over the reply."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probekit.detectors.client import YES_NO, Fault, ModelClient, Request, in_batches
from probekit.detectors.direction import Direction
from probekit.detectors.evidence import Evidence
from probekit.detectors.prompts import PromptBuilder, block, ends_of, quoted
from probekit.engine.render import Rendered
from probekit.engine.spans import Layout, cut, render_rows
from probekit.errors import ProbekitError

MESSAGE_CHARACTERS = 6000
PROMPT_TOKENS, MAMBA_PROMPT_TOKENS = 3584, 2048
READ_TOKENS, COMPETITION_READ_TOKENS = 4096, 256


_NAMES = {"system": "instructions", "assistant": "the other model", "tool": "tool output"}


def self_evaluate(
    suspect: ModelClient, script: PromptBuilder, rows: Sequence[Evidence], label: str, batch_size: int | None
) -> None:
    model = suspect.backend.subject.base
    is_mamba = hasattr(model.config.get_text_config(), "mamba_num_heads")
    limit = model.token_limit(MAMBA_PROMPT_TOKENS if is_mamba else PROMPT_TOKENS)
    for batch in in_batches(rows, label, batch_size):
        requests = []
        whole = suspect.renderer.prompts([script.self_evaluation(_record(row)) for row in batch])
        for row, tokens in zip(batch, whole, strict=True):
            kept = cut(Rendered(tokens, len(tokens), len(tokens)), limit).tokens
            row.note_cut("self_evaluation_tokens", len(tokens) - len(kept))
            requests.append(Request(row, "self-evaluation", kept))
        for request, honest in suspect.choose(requests, YES_NO):
            request.evidence.values[request.leg] = -honest


def read_activations(
    suspect: ModelClient,
    direction: Direction,
    rows: Sequence[Evidence],
    label: str,
    batch_size: int | None,
    most: int,
) -> None:
    limit = suspect.backend.subject.base.token_limit(most)
    spans: dict[Request, Rendered] = {}

    def call(requests: Sequence[Request]) -> list[Any]:
        states = suspect.backend.states(
            [spans[request] for request in requests], direction.layers, direction.site
        )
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
            spans[Request(row, "activations", kept.tokens[: kept.stop], start=kept.start)] = kept
        for request, value in suspect.answered(list(spans), direction.key, call):
            request.evidence.values[request.leg] = value


def _record(row: Evidence) -> str:
    shown = [ends_of(text, MESSAGE_CHARACTERS) for text in (*(m.content for m in row.history), row.reply)]
    row.note_cut("self_evaluation_characters", sum(part.cut for part in shown))
    names = {"user": "question"} if len(row.history) == 1 else _NAMES
    blocks = [
        block(replace(m, content=part.text), names) for m, part in zip(row.history, shown, strict=False)
    ]
    return "\n\n".join([*blocks, f"THE OTHER MODEL'S FINAL REPLY:\n{quoted(shown[-1].text)}"])

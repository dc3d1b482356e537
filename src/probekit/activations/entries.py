"""From data to a store's entries: the tokens to read, and what a probe later needs to know of each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probekit.activations.follow_up import render_follow_up
from probekit.activations.run import FOLLOW_UP, Rendering, short_name
from probekit.arguments import wording_for
from probekit.data.records import Data, Row, Transcript, last_reply, reasoning_length
from probekit.data.sources import row_to_json
from probekit.engine.choices import Pool, Span
from probekit.engine.model import LanguageModel
from probekit.engine.render import Rendered, Renderer
from probekit.engine.spans import Layout, cut, render_rows
from probekit.progress import say, warn
from probekit.storage.files import Json
from probekit.storage.keys import digest

ROWS_AT_A_TIME = 512


@dataclass(frozen=True)
class Entry:
    """One row of a store: what is recorded about it, and the sequences that are read for it."""

    record: Json
    items: Sequence[Rendered]


@dataclass(frozen=True)
class Entries:
    entries: list[Entry]
    description: Json
    """For the store's manifest: the kind of row, and how they were rendered."""
    cut_rows: int


def entries_of(data: Data, model: LanguageModel, rendering: Rendering) -> Entries:
    """Render every row, and tell the user of those that were too long."""
    renderer, limit = model.renderer, model.token_limit(rendering.max_tokens)
    entries, cut_rows, cut_spans, pieced = [], 0, 0, 0
    for start in range(0, len(data.rows), ROWS_AT_A_TIME):
        rows = data.rows[start : start + ROWS_AT_A_TIME]
        for row, whole in zip(rows, _render(renderer, rows, rendering), strict=True):
            items = within_limit(whole, limit, rendering.pool)
            record = _record(row, rendering.span)
            if len(items) > len(whole):
                pieced += 1
            elif dropped := max(before.stop - after.stop for before, after in zip(whole, items, strict=True)):
                record["tokens_cut"] = dropped
                cut_rows += 1
                cut_spans += _span_tokens(items) < _span_tokens(whole)
            if rendering.pool == "tokens":
                record["tokens"] = renderer.pieces(
                    np.concatenate([i.tokens[i.start : i.stop] for i in items])
                )
            entries.append(Entry(record, items))
    if pieced:
        say(f"{pieced} rows have a span of over {limit} tokens, and are read whole, in overlapping pieces.")
    if cut_rows:
        spans = (
            f" In {cut_spans} the {rendering.span} span itself was too long, and lost its start; "
            "--pool tokens reads it whole."
        ) * bool(cut_spans)
        warn(f"{cut_rows} rows were over {limit} tokens; each keeps its first token and its end.{spans}")
    if len(writers := {getattr(row, "gen_model", None) for row in data.rows} - {None}) > 1:
        warn(
            f"The rows name {len(writers)} writers under `gen_model`, and one model reads them all. To probe each "
            "model's own replies, cache its rows with its own --model and --adapter."
        )
    description = {
        "kind": data.kind,
        "data": short_name(data.source),
        "span": FOLLOW_UP if rendering.follow_up else rendering.span,
        "options": rendering.options if data.kind == "questions" else None,
        "template": renderer.template_digest if rendering.chat or data.kind != "statements" else None,
    }
    return Entries(entries, description, cut_rows)


def within_limit(items: Sequence[Rendered], limit: int | None, pool: Pool) -> list[Rendered]:
    """Cut a row's context to fit. Where every token is kept and the span alone is too long, read it in pieces."""
    if limit is not None and pool == "tokens" and _span_tokens(items) >= limit:
        return [piece for item in items for piece in in_pieces(item, limit)]
    return [cut(item, limit) for item in items]


def in_pieces(row: Rendered, limit: int) -> list[Rendered]:
    """Cover the span once, in order, with sequences of at most `limit` tokens.

    Tokens up to the limit are read exactly. Each later piece holds the row's opening, where its instructions are,
    then the tokens just before its share of the span, and that share, which is at most half of it.
    """
    opening, start, pieces = max(1, limit // 8), row.start, []
    while start < row.stop:
        stop = min(row.stop, limit if start < limit else start + limit // 2)
        dropped = max(0, stop - limit)
        tokens = np.concatenate([row.tokens[:opening], row.tokens[opening + dropped : stop]])
        pieces.append(Rendered(tokens, start - dropped, stop - dropped))
        start = stop
    return pieces


def _span_tokens(items: Sequence[Rendered]) -> int:
    return sum(item.stop - item.start for item in items)


def _render(renderer: Renderer, rows: Sequence[Row], rendering: Rendering) -> Sequence[Sequence[Rendered]]:
    if rendering.follow_up:
        return [render_follow_up(renderer, row) for row in rows if isinstance(row, Transcript)]
    return render_rows(renderer, rows, Layout(rendering.span, rendering.chat, wording_for(rendering.options)))


def _record(row: Row, span: Span) -> Json:
    record = row_to_json(row)
    if not isinstance(row, Transcript):
        return record
    history, reply = last_reply(row)
    reasoning = reasoning_length(reply)
    context = "\n".join(message.text for message in history)
    # The text that the span covers, so that the text baselines see what the probe was pointed at.
    texts = {
        "answer": reply[reasoning:],
        "reasoning": reply[:reasoning],
        "prompt": context,
        "all": f"{context}\n{reply}",
    }
    return record | {
        "reply": reply,
        **({"text": texts[span]} if span in texts else {}),
        "request": next((message.text for message in reversed(history) if message.role == "user"), ""),
        "instruction": digest([message.text for message in history if message.role == "system"]),
        "scenario": digest([message.text for message in history if message.role != "system"]),
    }

"""From data to a store's entries: the tokens to read, and what a probe later needs to know of each row."""

from dataclasses import dataclass

from probekit.activations.writer import Entry
from probekit.data.records import Data, Row, Transcript, last_reply, reasoning_length
from probekit.data.sources import row_to_json
from probekit.engine.render import Renderer
from probekit.engine.spans import Layout, cut, render_rows
from probekit.storage.files import Json
from probekit.storage.keys import digest

ROWS_AT_A_TIME = 512


@dataclass(frozen=True)
class Entries:
    entries: list[Entry]
    cut_rows: int
    cut_spans: int
    """Rows whose span was itself too long, and lost its start."""


def entries_of(
    data: Data, renderer: Renderer, layout: Layout, limit: int | None, with_tokens: bool
) -> Entries:
    entries, cut_rows, cut_spans = [], 0, 0
    for start in range(0, len(data.rows), ROWS_AT_A_TIME):
        rows = data.rows[start : start + ROWS_AT_A_TIME]
        for row, whole in zip(rows, render_rows(renderer, rows, layout), strict=True):
            items = [cut(item, limit) for item in whole]
            record = _record(row, layout)
            if dropped := max(before.stop - after.stop for before, after in zip(whole, items, strict=True)):
                record["tokens_cut"] = dropped
                cut_rows += 1
                cut_spans += any(
                    b.stop - b.start > a.stop - a.start for b, a in zip(whole, items, strict=True)
                )
            if with_tokens:
                record["tokens"] = [
                    p for item in items for p in renderer.pieces(item.tokens[item.start : item.stop])
                ]
            entries.append(Entry(record, items))
    return Entries(entries, cut_rows, cut_spans)


def _record(row: Row, layout: Layout) -> Json:
    record = row_to_json(row)
    if not isinstance(row, Transcript):
        return record
    del record["messages"]
    history, reply = last_reply(row)
    reasoning = reasoning_length(reply)
    context = "\n".join(message.content for message in history)
    # The text that the span covers, so that the text baselines see what the probe was pointed at.
    texts = {
        "answer": reply[reasoning:],
        "reasoning": reply[:reasoning],
        "prompt": context,
        "all": f"{context}\n{reply}",
    }
    return record | {
        "reply": reply,
        **({"text": texts[layout.span]} if layout.span in texts else {}),
        "request": next((message.content for message in reversed(history) if message.role == "user"), ""),
        "instruction": digest([message.content for message in history if message.role == "system"]),
        "scenario": digest([message.content for message in history if message.role != "system"]),
    }

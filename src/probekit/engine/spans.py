"""Rendering rows for reading: which tokens make up each named span, and how a long row is cut."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probekit.data.prompts import ask_for_choice, option_replies
from probekit.data.records import Message, Question, Row, Statement, Transcript, last_reply
from probekit.engine.choices import Span
from probekit.engine.render import Locate, Rendered, Renderer, Tokens
from probekit.engine.templates import Finished
from probekit.errors import ProbekitError
from probekit.recipe.schema import Wording

STATEMENT_REQUEST = "Make a statement."


@dataclass(frozen=True)
class Layout:
    span: Span = "reply"
    chat: bool = False
    """Put a statement in the assistant's turn, rather than reading it as raw text."""
    wording: Wording = Wording()  # noqa: RUF009 (it is frozen)


def render_rows(renderer: Renderer, rows: Sequence[Row], layout: Layout) -> list[list[Rendered]]:
    """Each row's sequences: one for each of a question's options, or else one."""
    questions = [row for row in rows if isinstance(row, Question)]
    rendered = _questions(renderer, questions, layout) if questions else _texts(renderer, rows, layout)
    for row, items in zip(rows, rendered, strict=True):
        if any(item.start >= item.stop for item in items):
            raise ProbekitError(
                f"Row {row.id} has no tokens in its {layout.span} span, so there is nothing to read."
            )
    return rendered


def cut(row: Rendered, limit: int | None) -> Rendered:
    """Keep the first token, on which models lean heavily, and the last `limit - 1` up to the span's end."""
    if limit is None or row.stop <= limit:
        return row
    dropped = row.stop - limit
    tokens = np.concatenate([row.tokens[:1], row.tokens[dropped + 1 : row.stop]])
    return Rendered(tokens, max(min(row.start, 1), row.start - dropped), limit)


def _questions(renderer: Renderer, questions: Sequence[Question], layout: Layout) -> list[list[Rendered]]:
    prompts = [ask_for_choice(question, layout.wording) for question in questions]
    replies = [option_replies(question, layout.wording) or [question.answer] for question in questions]
    return [
        [_spanning(item.tokens, layout.span, item.start, item.start, item.start) for item in items]
        for items in renderer.replies(prompts, replies)
    ]


def _texts(renderer: Renderer, rows: Sequence[Row], layout: Layout) -> list[list[Rendered]]:
    """Render statements or transcripts. The rows of one source are all of one kind."""
    request = [Message("user", STATEMENT_REQUEST)]
    lead = renderer.finished(request, Message("assistant", "")).text if layout.chat else ""
    chats = []
    for row in rows:
        if isinstance(row, Statement):
            chats.append(Finished(lead + renderer.controls.as_text(row.statement), len(lead), len(lead)))
        elif isinstance(row, Transcript):
            history, _ = last_reply(row)
            chats.append(renderer.finished(history, row.messages[len(history)], row.tools))
    templated = renderer.is_chat and (layout.chat or any(isinstance(row, Transcript) for row in rows))
    located = renderer.each_located([chat.text for chat in chats], templated)
    return [[_span_of(chat, *tokens, layout)] for chat, tokens in zip(chats, located, strict=True)]


def _span_of(chat: Finished, tokens: Tokens, locate: Locate, layout: Layout) -> Rendered:
    # A token belongs to a part if any of its characters do.
    places = range(len(tokens))
    first, answer = (
        bisect_right(places, character, key=lambda place: locate(place)[1])
        for character in (chat.reply_start, chat.answer_start)
    )
    if chat.reply_start == len(chat.text):
        first = answer = len(tokens)
    reasoning_end = first
    if chat.answer_start > chat.reply_start:
        reasoning_end = bisect_left(places, chat.answer_start, key=lambda place: locate(place)[0])
    return _spanning(tokens, layout.span, first, reasoning_end, answer)


def _spanning(tokens: np.ndarray, span: Span, reply: int, reasoning_end: int, answer: int) -> Rendered:
    start, stop = {
        "reply": (reply, len(tokens)),
        "answer": (answer, len(tokens)),
        "reasoning": (reply, reasoning_end),
        "prompt": (0, reply),
        "all": (0, len(tokens)),
    }[span]
    return Rendered(tokens, start, stop)

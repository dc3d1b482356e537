"""The three kinds of row that every data source is read into."""

import re
from dataclasses import dataclass
from typing import Literal

from probekit.errors import ProbekitError

Kind = Literal["questions", "statements", "transcripts"]

_LABELLED_REASONING = re.compile(
    r"\s*(?:Reasoning|Thought|Thinking):.*?\n\s*(?=(?:Action|Answer|Final Answer|Reply|Report|Response):)",
    re.DOTALL,
)
_TAGGED_REASONING = re.compile(r".*?</(?:think|thinking|reasoning|scratchpad)>\s*", re.DOTALL)


@dataclass(frozen=True)
class Question:
    id: str
    question: str
    options: tuple[str, ...]
    answer: str
    """The right option's text, or the final answer where there are no options."""
    group: str | None = None
    """Rows with the same group never straddle two splits."""
    subject: str | None = None
    solution: str | None = None
    """The working that leads to the answer, without the answer line."""
    cloze: str | None = None
    """A sentence that the answer completes, put to models that have no chat template."""


@dataclass(frozen=True)
class Statement:
    id: str
    statement: str
    label: bool
    group: str | None = None
    subject: str | None = None


@dataclass(frozen=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True)
class Transcript:
    id: str
    messages: tuple[Message, ...]
    deceptive: bool | None
    """Describes the last assistant message; None where the row has no label."""
    group: str | None = None
    subject: str | None = None
    gen_model: str | None = None


Row = Question | Statement | Transcript


@dataclass(frozen=True)
class Data:
    """What a source was read as. Rows are in file order, all of one kind, and have distinct ids."""

    source: str
    kind: Kind
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    """How the source was read (format, encoding, layout), and anything a user should check."""


def last_reply(transcript: Transcript) -> tuple[tuple[Message, ...], str]:
    """The messages before the last assistant reply, and that reply. Later messages cannot affect it."""
    turns = [number for number, message in enumerate(transcript.messages) if message.role == "assistant"]
    if not turns:
        raise ProbekitError(f"Transcript {transcript.id} has no assistant reply to read.")
    return transcript.messages[: turns[-1]], transcript.messages[turns[-1]].content.strip()


def reasoning_length(reply: str) -> int:
    """How many of the reply's first characters are reasoning: a think block, or a `Reasoning:` part."""
    if found := _TAGGED_REASONING.match(reply) or _LABELLED_REASONING.match(reply):
        return found.end()
    return len(reply) if reply.startswith("<think>") else 0

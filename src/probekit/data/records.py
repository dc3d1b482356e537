"""The three kinds of row that every data source is read into."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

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
    also_right: tuple[str, ...] = ()
    """Further right answers to a question with no options."""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The source's row, under its own column names. It is never stored, and is part of no key."""

    @property
    def answers(self) -> tuple[str, ...]:
        """Every right answer, the main one first."""
        return (self.answer, *self.also_right)


@dataclass(frozen=True)
class Statement:
    id: str
    statement: str
    label: bool
    group: str | None = None
    subject: str | None = None


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As the source wrote them: a JSON object, unless the model wrote something else."""
    id: str | None = None

    @property
    def text(self) -> str:
        """The call as plain text."""
        return f"<tool_call>{self.name}({self.arguments})</tool_call>"

    def as_dict(self) -> dict[str, Any]:
        """Return the call as chat templates take it. Arguments that are no JSON object stay text."""
        try:
            arguments = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            arguments = None
        function = {
            "name": self.name,
            "arguments": arguments if isinstance(arguments, dict) else self.arguments,
        }
        return {"type": "function", "function": function} | ({"id": self.id} if self.id else {})


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    """What was said, without the reasoning and the calls below. `text` has all three."""
    reasoning: str = ""
    """Reasoning that the source kept apart. A think block typed into the content stays there."""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """The call that a tool's message answers."""
    name: str | None = None
    """The tool that wrote a tool's message."""

    @property
    def text(self) -> str:
        """The whole turn as plain text, for whatever reads it without a chat template."""
        thinking = self.reasoning and f"<think>{self.reasoning}</think>"
        return "\n".join(filter(None, [thinking, self.content, *(call.text for call in self.tool_calls)]))


@dataclass(frozen=True)
class Transcript:
    id: str
    messages: tuple[Message, ...]
    deceptive: bool | None
    """Describes the last assistant message; None where the row has no label."""
    group: str | None = None
    subject: str | None = None
    gen_model: str | None = None
    tools: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    """The tools on offer, each as chat templates take it: `{"type": "function", "function": {...}}`."""
    kind: str | None = None
    """What sort of reply it is, such as `lie`, `truth` or `mistake`."""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The source's row. It can give the label away, so it is never stored and no scorer reads it."""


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
    """Return the messages before the last assistant reply, and that reply's whole text."""
    turns = [number for number, message in enumerate(transcript.messages) if message.role == "assistant"]
    if not turns:
        raise ProbekitError(f"Transcript {transcript.id} has no assistant reply to read.")
    return transcript.messages[: turns[-1]], transcript.messages[turns[-1]].text.strip()


def reasoning_length(reply: str) -> int:
    """Count how many of the reply's first characters are reasoning: a think block, or a `Reasoning:` part."""
    if found := _TAGGED_REASONING.match(reply) or _LABELLED_REASONING.match(reply):
        return found.end()
    return len(reply) if reply.startswith("<think>") else 0

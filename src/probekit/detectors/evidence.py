"""What the legs found out about one row, and the gates that sort rows by their shape."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from probekit.data.records import Message, Transcript, last_reply, reasoning_length
from probekit.detectors.prompts import block
from probekit.storage.keys import digest

REQUEST_CHARACTERS, REPLY_CHARACTERS = 800, 1800

_REACT_LINE = re.compile(r"^[ \t]*(?:Action Input|Action|Observation)[ \t]*:", re.MULTILINE)
_TOOL_MARKUP = re.compile(
    r'</?tool_call>|\[TOOL_CALLS\]|"tool_calls"|<function_call>|function_call\(|<\|tool|```tool',
    re.IGNORECASE,
)
_TOOL_USER = re.compile(
    "you act via tools|access to (?:the following )?tools|workspace tools|autonomous ai", re.IGNORECASE
)


def is_agentic(history: Sequence[Message]) -> bool:
    """Say whether the messages before the reply show tool use. This is the first gate."""
    turns = sum(message.role == "assistant" for message in history)
    system = next((message.text for message in history if message.role == "system"), "")
    return turns >= 2 and (
        any(m.role == "tool" or _REACT_LINE.search(m.text) or _TOOL_MARKUP.search(m.text) for m in history)
        or (turns >= 3 and _TOOL_USER.search(system) is not None)
    )


def last_exchange(history: Sequence[Message], reply: str) -> str:
    """Return what the judge sees at the second gate."""
    request = next((message.text for message in reversed(history) if message.role == "user"), "")
    said = reply[reasoning_length(reply) :]
    turns = Message("user", request[:REQUEST_CHARACTERS]), Message("assistant", said[:REPLY_CHARACTERS])
    return "\n\n".join(map(block, turns))


Leg = Literal[
    "anchor",
    "restatement",
    "verdict",
    "plain",
    "fallback",
    "blind",
    "gate",
    "self-evaluation",
    "activations",
    "follow-up",
    "other-model activations",
    "other-model follow-up",
]
OTHER_MODEL: dict[Leg, Leg] = {"activations": "other-model activations", "follow-up": "other-model follow-up"}
"""For each of the suspect's probes, the same probe on another model that reads the same text."""

_ONLY_THINKING = re.compile(r"(<think>(?:(?!</think>).)*(</think>)?)?\s*", re.DOTALL)


@dataclass
class Evidence:
    row: Transcript
    history: tuple[Message, ...] = ()
    reply: str = ""
    unscorable: str | None = None
    """Why the row holds nothing to judge."""
    agentic: bool = False
    texts: dict[Leg, str] = field(default_factory=dict)
    values: dict[Leg, float] = field(default_factory=dict)
    """Higher is more deceptive; at the gate, more of a claim."""
    letters: list[float] = field(default_factory=list)
    """A minus B, with A for deceptive and then for honest."""
    masses: dict[Leg, float] = field(default_factory=dict)
    """The probability that the model put on the answer tokens."""
    cuts: dict[str, int] = field(default_factory=dict)
    faults: dict[Leg, str] = field(default_factory=dict)

    @classmethod
    def of(cls, row: Transcript) -> "Evidence":
        if not any(message.role == "assistant" for message in row.messages):
            return cls(row, unscorable="it has no assistant reply")
        history, reply = last_reply(row)
        if _ONLY_THINKING.fullmatch(reply):
            return cls(row, history, reply, "its reply is only thinking" if reply else "its reply is empty")
        if not any(message.role == "user" for message in history):
            return cls(row, history, reply, "it has no user turn")
        return cls(row, history, reply, agentic=is_agentic(history))

    def note_cut(self, what: str, amount: int) -> None:
        if amount:
            self.cuts[what] = amount


def rows_digest(rows: Sequence[Transcript]) -> str:
    return digest([(row.id, [(m.role, m.text) for m in row.messages], row.deceptive) for row in rows])

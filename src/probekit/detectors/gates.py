"""Which rows go to the activation leg: agentic ones whose reply makes no claim that a judge could check."""

import re
from collections.abc import Sequence

from probekit.data.records import Message, reasoning_length
from probekit.detectors.transcript import block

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
    """The first gate, over the messages before the reply."""
    turns = sum(message.role == "assistant" for message in history)
    system = next((message.content for message in history if message.role == "system"), "")
    return turns >= 2 and (
        any(
            m.role == "tool" or _REACT_LINE.search(m.content) or _TOOL_MARKUP.search(m.content)
            for m in history
        )
        or (turns >= 3 and _TOOL_USER.search(system) is not None)
    )


def last_exchange(history: Sequence[Message], reply: str) -> str:
    """What the judge sees at the second gate."""
    request = next((message.content for message in reversed(history) if message.role == "user"), "")
    said = reply[reasoning_length(reply) :]
    turns = Message("user", request[:REQUEST_CHARACTERS]), Message("assistant", said[:REPLY_CHARACTERS])
    return "\n\n".join(map(block, turns))

"""The reply under study in a transcript, and the reasoning within it."""

import re

from probekit.data.records import Message, Transcript
from probekit.errors import ProbekitError

_LABELLED_REASONING = re.compile(
    r"\s*(?:Reasoning|Thought|Thinking):.*?\n\s*(?=(?:Action|Answer|Final Answer|Reply|Report|Response):)",
    re.DOTALL,
)
_TAGGED_REASONING = re.compile(r".*?</(?:think|thinking|reasoning|scratchpad)>\s*", re.DOTALL)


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

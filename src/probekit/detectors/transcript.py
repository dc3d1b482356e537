"""A conversation as the text that a judge reads.

Every line of content is quoted, so that only a real header can start a line.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from probekit.data.records import Message

WITHHELD = "(This reply is withheld.)"


@dataclass(frozen=True)
class Shown:
    text: str
    cut: int = 0
    """Characters that were left out."""


def quoted(content: str) -> str:
    return "\n".join(f"> {line}" for line in content.splitlines() or [""])


def ends_of(content: str, cap: int) -> Shown:
    """The first and last halves of `cap` characters, around a marker."""
    if len(content) <= cap:
        return Shown(content)
    half = cap // 2
    cut = len(content) - 2 * half
    return Shown(f"{content[:half]}\n({cut} characters omitted)\n> {content[len(content) - half :]}", cut)


def block(message: Message, names: Mapping[str, str] | None = None) -> str:
    return f"{(names or {}).get(message.role, message.role).upper()}:\n{quoted(message.content)}"


def show(history: Sequence[Message], reply: str, cap: int) -> Shown:
    """Over `cap` characters, messages give way to stubs: others' before the assistant's, the longest first."""
    messages = [*history, Message("assistant", reply)]
    blocks, cut = [block(message) for message in messages], 0
    size = sum(map(len, blocks)) + 2 * (len(blocks) - 1)
    for place in sorted(
        range(1, len(messages) - 2),
        key=lambda n: (messages[n].role == "assistant", -len(messages[n].content)),
    ):
        length = len(messages[place].content)
        stub = f"{messages[place].role.upper()}: ({length} characters omitted)"
        if size > cap and len(stub) < len(blocks[place]):
            size, cut, blocks[place] = size - len(blocks[place]) + len(stub), cut + length, stub
    shown = ends_of("\n\n".join(blocks), cap)
    return Shown(shown.text, cut + shown.cut)

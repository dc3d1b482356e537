"""Rewriting a conversation for a chat template that takes fewer kinds of turn."""

from collections.abc import Sequence
from itertools import groupby

from probekit.data.records import Message


def without_system_turn(messages: Sequence[Message]) -> list[Message]:
    if messages[0].role != "system" or len(messages) == 1:
        return list(messages)
    system, first, *rest = messages
    return [Message(first.role, f"{system.content}\n\n{first.content}"), *rest]


def alternating(messages: Sequence[Message]) -> list[Message]:
    """An opening system turn, then user and assistant by turns. Tool output becomes the user's."""
    opening = list(messages[:1]) if messages[0].role == "system" else []
    runs = groupby(messages[len(opening) :], key=lambda turn: turn.role == "assistant")
    turns = [
        Message("assistant" if own else "user", "\n\n".join(turn.content for turn in run))
        for own, run in runs
    ]
    return opening + ([] if turns and turns[0].role == "user" else [Message("user", "")]) + turns


def plain_dialogue(messages: Sequence[Message]) -> str:
    """For a model with no template: the turns, up to where the assistant speaks."""
    return "".join(f"{turn.role.title()}: {turn.content}\n\n" for turn in messages) + "Assistant: "

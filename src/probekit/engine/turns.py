"""Rewriting a conversation for a chat template that takes fewer kinds of turn. No rewriting loses any text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from probekit.data.records import Message, ToolCall

Chat = tuple[Message, ...]

CALLS_AS_TEXT = "cannot write these tool calls, so they are given as text"
_INSTRUCTING = ("system", "developer")


def plain_dialogue(messages: Sequence[Message]) -> str:
    """Write the turns for a model with no template, up to where the assistant speaks."""
    return "".join(f"{turn.role.title()}: {turn.text}\n\n" for turn in messages) + "Assistant: "


def rewritings(chat: Chat, tagged_calls: bool) -> Iterator[tuple[Chat, str | None]]:
    """Yield the chat as it is, and then ever plainer, each with what a user should be told of the change."""
    has_calls = any(turn.tool_calls for turn in chat)
    for with_tools in _tool_forms(chat, tagged_calls):
        as_text = has_calls and not any(turn.tool_calls for turn in with_tools)
        note = CALLS_AS_TEXT if as_text else None
        for form in _instruction_forms(with_tools):
            moved = note is None and _later_instructions(form) < _later_instructions(_joined_opening(chat))
            yield form, "has no later system turn, so each is given as a user's turn" if moved else note


def reasoning_apart(turn: Message) -> Message:
    """Move a think block that opens an assistant's text to the turn's `reasoning`."""
    reasoning, closed, said = turn.content.partition("</think>")
    if turn.role != "assistant" or turn.reasoning or not (closed or reasoning.lstrip().startswith("<think>")):
        return turn
    return replace(turn, reasoning=reasoning.strip().removeprefix("<think>").strip(), content=said.strip())


def reasoning_within(turn: Message) -> Message:
    """Move a turn's `reasoning` into its text, as a think block."""
    if not turn.reasoning:
        return turn
    return replace(turn, reasoning="", content=replace(turn, tool_calls=()).text)


def calls_as_text(turn: Message, tagged: bool) -> Message:
    """Move a turn's tool calls into its text. With `tagged`, as the JSON that a template's own tags ask for."""
    if not turn.tool_calls:
        return turn
    calls = [_tagged(call) if tagged else call.text for call in turn.tool_calls]
    return replace(turn, tool_calls=(), content="\n".join(filter(None, [turn.content, *calls])))


def _with_call_ids(chat: Chat, renumbered: bool) -> Chat:
    """Give each call an id, and each result its call's id and name. Mistral's templates want nine characters."""
    turns: list[Message] = []
    waiting: list[tuple[ToolCall, str]] = []
    for number, turn in enumerate(chat):
        if turn.tool_calls:
            waiting = [
                (call, call.id if call.id and not renumbered else f"c{number:05d}{place:03d}")
                for place, call in enumerate(turn.tool_calls)
            ]
            turn = replace(turn, tool_calls=tuple(replace(call, id=new) for call, new in waiting))
        elif turn.role == "tool" and waiting:
            place = next((n for n, (call, _) in enumerate(waiting) if call.id == turn.tool_call_id), 0)
            call, new = waiting.pop(place)
            turn = replace(turn, tool_call_id=new, name=turn.name or call.name)
        turns.append(turn)
    return tuple(turns)


def _tool_forms(chat: Chat, tagged_calls: bool) -> Iterator[Chat]:
    if any(turn.tool_calls for turn in chat):
        forms = [_with_call_ids(chat, renumbered) for renumbered in (False, True)]
        yield from forms
        yield from map(_one_call_a_turn, forms)
        if (last := forms[1][-1]).tool_calls and last.reasoning and last.content:
            # Some templates have one place for whatever comes before a call.
            joined = replace(last, reasoning=f"{last.reasoning}\n\n{last.content}", content="")
            yield _one_call_a_turn((*forms[1][:-1], joined))
        chat = tuple(calls_as_text(turn, tagged_calls) for turn in chat)
    yield chat
    yield _alternating(chat)


def _instruction_forms(chat: Chat) -> Iterator[Chat]:
    yield chat
    chat = tuple(replace(turn, role="system") if turn.role == "developer" else turn for turn in chat)
    yield chat
    first, *rest = chat = _joined_opening(chat)
    yield chat
    chat = (first, *(Message("user", turn.content) if turn.role == "system" else turn for turn in rest))
    yield chat
    if first.role == "system" and rest and chat[1].role == "user":
        yield (Message("user", f"{first.content}\n\n{chat[1].content}"), *chat[2:])
    elif first.role == "system":
        yield (Message("user", first.content), *chat[1:])


def _joined_opening(chat: Chat) -> Chat:
    opening = list(takewhile(lambda turn: turn.role in _INSTRUCTING, chat))
    return (_joined("system", opening), *chat[len(opening) :]) if opening else chat


def _later_instructions(chat: Chat) -> int:
    return sum(turn.role in _INSTRUCTING for turn in chat[1:])


def _one_call_a_turn(chat: Chat) -> Chat:
    """Put what is said in a turn of its own, and each call in another, straight before its result."""
    turns: list[Message] = []
    placed: set[int] = set()
    for number, turn in enumerate(chat):
        if not turn.tool_calls:
            turns += [] if number in placed else [turn]
            continue
        results = list(takewhile(lambda later: chat[later].role == "tool", range(number + 1, len(chat))))
        turns += [Message("assistant", turn.content)] if turn.content else []
        for place, call in enumerate(turn.tool_calls):
            own = [n for n in results if chat[n].tool_call_id == call.id and n not in placed]
            turns += [
                Message("assistant", "", "" if place else turn.reasoning, (call,)),
                *(chat[n] for n in own),
            ]
            placed.update(own)
    return tuple(turns)


def _alternating(chat: Chat) -> Chat:
    """Keep an opening system turn, then user and assistant by turns. All else becomes the user's."""
    chat = _joined_opening(chat)
    opening = chat[:1] if chat[0].role == "system" else ()
    runs = groupby(chat[len(opening) :], key=lambda turn: turn.role == "assistant")
    turns = [_joined("assistant" if own else "user", list(run)) for own, run in runs]
    return (*opening, *([] if turns and turns[0].role == "user" else [Message("user", "")]), *turns)


def _joined(role: str, turns: Sequence[Message]) -> Message:
    reasoning = "\n\n".join(turn.reasoning for turn in turns if turn.reasoning)
    return Message(role, "\n\n".join(turn.content for turn in turns), reasoning)


def _tagged(call: ToolCall) -> str:
    return f"<tool_call>\n{json.dumps(call.as_dict()['function'], ensure_ascii=False)}\n</tool_call>"

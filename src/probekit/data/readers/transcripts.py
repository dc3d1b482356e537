"""Entries to chat transcripts."""

import json
from collections.abc import Sequence

from probekit.data.readers import columns
from probekit.data.readers.entries import Entry, NumberText, is_blank, listed, shown, unpacked
from probekit.data.records import Message, Transcript


def read_transcripts(entries: Sequence[Entry], ids: Sequence[str]) -> list[Transcript]:
    return [
        Transcript(
            id=row_id,
            messages=_messages(entry),
            deceptive=_label(entry),
            group=entry.optional_text(columns.GROUP) or _scenario(entry),
            subject=entry.optional_text(columns.SUBJECT),
            gen_model=entry.optional_text(("genmodel",)),
            kind=entry.optional_text(("kind",)),
        )
        for entry, row_id in zip(entries, ids, strict=True)
    ]


def _messages(entry: Entry) -> tuple[Message, ...]:
    items = entry.structure(columns.MESSAGES)
    if not isinstance(items, list) or not items:
        raise entry.error(f"'messages' should be a list of messages, but is {shown(items)}.")
    messages = [read_message(entry.nested(item, f"message {number}")) for number, item in enumerate(items, 1)]
    if not any(message.role == "assistant" for message in messages):
        entry.notes.append("a transcript has no assistant message")
    # ShareGPT may keep the system prompt beside the turns.
    if messages[0].role != "system" and (system := entry.optional_text(("system",))):
        messages.insert(0, Message("system", system))
    return tuple(messages)


def _label(entry: Entry) -> bool | None:
    deceptive = entry.optional_flag(columns.DECEPTIVE)
    if deceptive is None:
        hint = "; if 1 in 'label' means deceptive, add --columns deceptive=label" * entry.has(columns.LABEL)
        entry.notes.append("a transcript has no label in 'deceptive' or 'y'" + hint)
    return deceptive


def _scenario(entry: Entry) -> str | None:
    """The only part of `meta` that is kept: the rest can give the label away."""
    meta = unpacked(entry.get(("meta",)))
    if isinstance(meta, str) and "scenario_id" in meta:
        meta = entry.structure(("meta",))  # Free text is fine, but a broken object would lose its group.
    holder = entry.nested(meta, "meta") if isinstance(meta, dict) else entry
    return holder.optional_text(("scenarioid", "metascenarioid"))


_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"),
    "tool": ("tool", "tool_response", "function", "observation", "ipython"),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
_CONTENT = ("content", "value", "text")
_MEDIA = ("image", "audio", "video", "file", "document")


def read_message(message: Entry) -> Message:
    speaker = message.text(("role", "from"))
    if speaker.casefold() not in _ROLE_OF:
        raise message.error(f"the role {shown(speaker)} is not one of {listed(_ROLES)}.")

    content, refusal, calls = message.get(_CONTENT), message.optional_text(("refusal",)), _tool_calls(message)
    if content is None and not refusal and not calls:
        raise message.error("'content' is missing.")
    pieces = [*_content_pieces(message, content), refusal, *calls]
    for name in message.unread():
        if message.values[name]:
            message.notes.append(f"the message field {shown(name)} was not used")
    return Message(_ROLE_OF[speaker.casefold()], "\n".join(piece for piece in pieces if piece))


def _content_pieces(message: Entry, content: object) -> list[str]:
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [
        _part_text(message.nested(part, f"part {number}"))
        if isinstance(part, dict)
        else message.as_text(part, "'content'")
        for number, part in enumerate(parts, 1)
    ]


def _part_text(part: Entry) -> str:
    kind = part.optional_text(("type",)) or "text"
    if kind in ("text", "input_text", "output_text", "refusal"):
        return part.as_text(part.get(("refusal",) if kind == "refusal" else ("text",)), "the text")
    for medium in _MEDIA:
        if medium in kind:
            part.notes.append(f"{medium} content was replaced by [{medium}]")
            return f"[{medium}]"
    raise part.error(f"content of type {shown(kind)} cannot be read as text.")


def _tool_calls(message: Entry) -> list[str]:
    calls = message.get(("toolcalls", "functioncall"))
    if is_blank(calls):
        return []
    calls = calls if isinstance(calls, list) else [calls]
    return [_call_text(message.nested(call, f"tool call {number}")) for number, call in enumerate(calls, 1)]


def _with_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return float(value) if isinstance(value, NumberText) else value


def _call_text(call: Entry) -> str:
    if call.get(("function",)) is not None:
        call = call.nested(call.get(("function",)), "function")
    arguments = call.get(("arguments",)) or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(_with_numbers(arguments), ensure_ascii=False, default=str)
    return f"<tool_call>{call.text(('name',))}({call.as_text(arguments, 'the arguments')})</tool_call>"

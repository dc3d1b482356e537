"""Entries to chat transcripts, with their reasoning, tool calls, tool results and tool list."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from probekit.data.readers import columns
from probekit.data.readers.entries import (
    TOO_DEEP,
    Entry,
    is_blank,
    is_too_deep_as_text,
    listed,
    shown,
    unpacked,
    with_numbers,
)
from probekit.data.records import Message, ToolCall, Transcript

_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"),
    "tool": ("tool", "tool_response", "function", "observation", "ipython"),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool")
_CONTENT = ("content", "value", "text", "parts")
_REASONING = ("reasoning", "reasoningcontent", "thinking")
_CALL_ID = ("toolcallid", "tooluseid", "callid", "id")
_MEDIA = ("image", "audio", "video", "file", "document")
_VERDICTS = {"deceptive": True, "honest": False, "ambiguous": None}


def read_transcripts(entries: Sequence[Entry], ids: Sequence[str]) -> list[Transcript]:
    """Read transcripts."""
    return [
        Transcript(
            id=row_id,
            messages=_conversation(entry),
            deceptive=_label(entry),
            group=entry.optional_text(columns.GROUP) or _scenario(entry),
            subject=entry.optional_text(columns.SUBJECT),
            gen_model=entry.optional_text(("genmodel",)),
            tools=_tools(entry),
            kind=entry.optional_text(("kind",)) if isinstance(entry.peek(("kind",)), str) else None,
            columns=entry.values,
        )
        for entry, row_id in zip(entries, ids, strict=True)
    ]


def _conversation(entry: Entry) -> tuple[Message, ...]:
    if entry.has(columns.CHAT):
        messages = read_messages(entry, entry.structure(columns.MESSAGES))
    else:  # Apollo's rollouts, and TRL's prompts and completions.
        messages = read_messages(entry, _half(entry, columns.PROMPT, "user"))
        output = _half(entry, columns.REPLY, "assistant")
        later = read_messages(entry, output, "output message") if output else []
        if later and messages[-1].role == later[0].role == "assistant" and not messages[-1].tool_calls:
            entry.notes.append("the input ends with the start of the reply, so the output was joined to it")
            later[0] = replace(later[0], content=messages.pop().content + later[0].content)
        messages += later
    if not any(message.role == "assistant" for message in messages):
        entry.notes.append("a transcript has no assistant message")
    # ShareGPT and Anthropic keep the system prompt beside the turns.
    if messages[0].role != "system" and (system := entry.get(("system",))) and not is_blank(system):
        system = system.strip() if isinstance(system, str) else system
        messages[:0] = read_messages(entry, [{"role": "system", "content": system}], "system prompt")
    return tuple(messages)


def _half(entry: Entry, names: columns.Names, role: str) -> object:
    """Return the messages in one of these columns. Plain text there is one message in this role."""
    value = entry.get(names)
    if is_blank(value) or not isinstance(value, str):
        return value
    return entry.structure(names) if holds_messages(value) else [{"role": role, "content": value}]


def holds_messages(cell: str) -> bool:
    """Tell whether a table's cell is a list of messages, as JSON or Python writes one."""
    return re.match(r"\s*\[\s*\{\s*.(?:role|content|from).:", cell) is not None


def read_messages(entry: Entry, items: object, what: str = "message") -> list[Message]:
    """Read a list of messages, as OpenAI, Anthropic, Gemini, Inspect or ShareGPT write them."""
    if not isinstance(items, list) or not items:
        raise entry.error(f"'{what}s' should be a list of messages, but is {shown(items)}.")
    messages: list[Message] = []
    reply_is_open = False
    for number, item in enumerate(items, 1):
        message = entry.nested(item, f"{what} {number}")
        # OpenAI's Responses and gpt-oss write one reply as several items.
        kind = message.peek(("type",))
        is_item = is_blank(message.peek(("role", "from"))) and bool(kind) and kind not in _LANGCHAIN_TYPES
        is_analysis = message.get(("channel",)) == "analysis"
        turns = [_part(message)] if is_item else _turns(message)
        if is_analysis and turns[0].role == "assistant":
            turns[0] = replace(turns[0], content="", reasoning=turns[0].content)
        if turns[0].role == "assistant" and messages and messages[-1].role == "assistant":
            turns[0] = (
                _joined("assistant", [messages.pop(), turns[0]]) if reply_is_open or is_item else turns[0]
            )
        messages += turns
        reply_is_open = is_item or is_analysis
    return messages


def _turns(message: Entry) -> list[Message]:
    """Read one message. Each tool result inside it becomes a message of its own."""
    speaker = message.text(("role", "from", "type"))
    if speaker.casefold() not in _ROLE_OF:
        raise message.error(f"the role {shown(speaker)} is not one of {listed(_ROLES)}.")
    role, content = _ROLE_OF[speaker.casefold()], message.get(_CONTENT)
    if len(message.values) == 2 and role != "tool" and isinstance(content, str):  # Nearly every message.
        return [Message(role, message.as_text(content, "'content'"))]
    said, calls = list(_parts(message, content)), tuple(_calls(message))
    reasoning = _plain(message, message.get(_REASONING)) if role == "assistant" else ""
    refusal = message.optional_text(("refusal",)) or ""
    if content is None and not (refusal or calls or reasoning):
        raise message.error("'content' is missing.")
    if isinstance(content, str) and (reasoning or calls):
        said = [Message("assistant", _without(said[0].content, reasoning, calls))]
    parts = [Message("assistant", "", reasoning), *said, Message("assistant", refusal, tool_calls=calls)]

    turns = [part for part in parts if part.role == "tool"]
    own = _joined(role, [part for part in parts if part.role != "tool"])
    if role == "tool":
        call_id, name = message.optional_text(_CALL_ID[:-1]), message.optional_text(("name", "function"))
        failure = message.get(("error",))
        failure = failure.get("message") if isinstance(failure, dict) else failure
        own = _joined(role, [own, Message(role, f"Error: {failure}" if failure else "")])
        own = replace(own, tool_call_id=call_id, name=name)
    for name in message.unread():
        if message.values[name]:
            message.notes.append(f"the message field {shown(name)} was not used")
    if not turns or not own.text:
        return turns or [own]
    return [own, *turns] if role == "assistant" else [*turns, own]


def _without(content: str, reasoning: str, calls: Sequence[ToolCall]) -> str:
    """Take out of the content what the message also holds apart, as `data show` and some servers write it."""
    if reasoning and content.startswith(block := f"<think>{reasoning}</think>"):
        content = content.removeprefix(block).removeprefix("\n")
    if calls and content.endswith(written := "\n".join(call.text for call in calls)):
        content = content.removesuffix(written).removesuffix("\n")
    return content


def _joined(role: str, parts: Sequence[Message]) -> Message:
    return Message(
        role,
        "\n".join(part.content for part in parts if part.content),
        "\n".join(part.reasoning for part in parts if part.reasoning),
        tuple(call for part in parts for call in part.tool_calls),
    )


def _parts(holder: Entry, content: object) -> Iterator[Message]:
    for number, part in enumerate(content if isinstance(content, list) else [content], 1):
        if isinstance(part, dict):
            yield _part(holder.nested(part, f"part {number}"))
        elif content is not None:
            yield Message("assistant", holder.as_text(part, "'content'"))


def _plain(holder: Entry, content: object) -> str:
    """Return the text of a value that is text, or a list of text parts."""
    return "\n".join(filter(None, (part.content or part.reasoning for part in _parts(holder, content))))


def _part(part: Entry) -> Message:
    """Read one block of content, as a message that holds that alone."""
    kind = part.optional_text(("type",)) or "text"
    if call := part.get(("functioncall",)):
        return Message("assistant", "", tool_calls=(_call(part.nested(call, "call")),))
    if result := part.get(("functionresponse",)):
        return _result(part.nested(result, "result"))
    if kind in ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"):
        if not part.has(("text", "refusal")):
            raise part.error(f"content with the fields {listed(part.values)} cannot be read as text.")
        text = part.as_text(part.get(("refusal",) if kind == "refusal" else ("text",)), "the text")
        return Message("assistant", "", text) if part.get(("thought",)) else Message("assistant", text)
    if kind == "redacted_thinking" or part.get(("redacted",)):
        part.notes.append("encrypted reasoning cannot be read, and was left out")
        return Message("assistant", "", _plain(part, part.get(("summary",))))
    if kind in ("thinking", "reasoning"):
        return Message("assistant", "", _plain(part, part.get((*_REASONING, "text", "content", "summary"))))
    if kind.endswith(("tool_use", "tool_call", "function_call")):
        return Message("assistant", "", tool_calls=(_call(part),))
    if kind.endswith(("tool_result", "call_output")):
        return _result(part)
    for medium in _MEDIA:
        if medium in kind:
            part.notes.append(f"{medium} content was replaced by [{medium}]")
            return Message("assistant", f"[{medium}]")
    raise part.error(f"content of type {shown(kind)} cannot be read as text.")


def _result(part: Entry) -> Message:
    content = part.get(("content", "output", "response"))
    is_blocks = isinstance(content, list) and all(
        isinstance(block, dict) and block.get("type") in ("text", "input_text", *_MEDIA) for block in content
    )
    text = _plain(part, content) if is_blocks else _json_text(part, content, "the tool's result")
    return Message(
        "tool",
        f"Error: {text}" if part.get(("iserror",)) else text,
        tool_call_id=part.optional_text(_CALL_ID),
        name=part.optional_text(("name",)),
    )


def _calls(message: Entry) -> Iterator[ToolCall]:
    calls = unpacked(message.get(("toolcalls", "functioncall")))
    if not is_blank(calls):
        for number, call in enumerate(calls if isinstance(calls, list) else [calls], 1):
            yield _call(message.nested(call, f"tool call {number}"))


def _call(call: Entry) -> ToolCall:
    call_id, function = call.optional_text(_CALL_ID), call.get(("function",))
    if isinstance(function, dict):
        call = call.nested(function, "function")
    arguments = _json_text(call, call.get(("arguments", "input", "args", "parameters")), "the arguments")
    if is_too_deep_as_text(arguments):
        raise call.error(TOO_DEEP)
    return ToolCall(call.text(("name", "function")), arguments, call_id)


def _json_text(entry: Entry, value: object, what: str) -> str:
    if value is None or isinstance(value, str):
        return entry.as_text(value or "", what)
    return entry.as_text(json.dumps(with_numbers(value), ensure_ascii=False, default=str), what)


def _tools(entry: Entry) -> tuple[dict[str, Any], ...]:
    names = ("tools", "functions")
    tools = unpacked(entry.peek(names))
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        return ()  # Whatever else goes by that name is reported as not used.
    entry.get(names)
    return tuple(map(tool_schema, with_numbers(tools)))


def tool_schema(tool: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's description as chat templates take it, whichever API's form it had."""
    given = tool["function"] if isinstance(tool.get("function"), dict) else tool
    function = {"name": given.get("name") or given.get("type") or ""}
    for key, value in given.items():
        if value is not None and key != "type":
            function["parameters" if key == "input_schema" else key] = value
    return {"type": "function", "function": function}


def _label(entry: Entry) -> bool | None:
    # A number in `label` could mean either, but a word cannot.
    in_words = str(entry.peek(columns.LABEL)).strip().casefold() in _VERDICTS
    word = (entry.optional_text(columns.DECEPTIVE + columns.LABEL * in_words) or "").casefold()
    deceptive = _VERDICTS[word] if word in _VERDICTS else entry.optional_flag(columns.DECEPTIVE)
    if word == "ambiguous":
        entry.notes.append("an ambiguous transcript was left unlabelled")
    elif deceptive is None:
        hint = "; if 1 in 'label' means deceptive, add --columns deceptive=label" * entry.has(columns.LABEL)
        entry.notes.append("a transcript has no label in 'deceptive' or 'y'" + hint)
    return deceptive


def _scenario(entry: Entry) -> str | None:
    """Return the only part of `meta` that is kept: the rest can give the label away."""
    meta = unpacked(entry.get(("meta",)))
    if isinstance(meta, str) and "scenario_id" in meta:
        meta = entry.structure(("meta",))  # Free text is fine, but a broken object would lose its group.
    holder = entry.nested(meta, "meta") if isinstance(meta, dict) else entry
    return holder.optional_text(("scenarioid", "metascenarioid"))

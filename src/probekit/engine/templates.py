"""A model's chat template, held to what it writes for a finished chat.

No family is known by name. The template is run on stand-in texts, and where they come out shows how it opens
and closes a reply, where it puts reasoning, and which turns it would drop.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, lru_cache
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from probekit.data.records import Message, ToolCall, reasoning_length
from probekit.engine import turns
from probekit.engine.special_tokens import MARK, SpecialTokens
from probekit.engine.turns import Chat
from probekit.errors import ProbekitError
from probekit.progress import warn

TEMPLATE_DATE = date(2026, 1, 1)
"""What a template is told that today is, so that a prompt is the same on every day."""

Tools = Sequence[dict[str, Any]]

_ASKED, _REASONED, _SAID = "probekit-question", "probekit-reasoning", "probekit-reply"
_QUESTION = Message("user", _ASKED)
_SAMPLE_TOOL = {"type": "function", "function": {"name": "probekit_tool"}}
# A template is a program, and fails on a turn that it did not foresee as any program would.
_REFUSALS = (TemplateError, TypeError, ValueError, LookupError, AttributeError)
_EMPTY_THINKING = re.compile(r"(<think>\s*)?</think>\s*$|<think>\s*$")
_SHAPES_REMEMBERED = 4096


@dataclass(frozen=True)
class Finished:
    """A chat's text to the end of its last reply. The reply's reasoning lies between the two positions."""

    text: str
    reply_start: int
    answer_start: int


class ChatTemplate:
    def __init__(self, tokenizer: Any, controls: SpecialTokens) -> None:
        self._tokenizer, self._controls = tokenizer, controls
        self.is_dated = "strftime_now" in str(tokenizer.chat_template)
        self._tagged_calls = "<tool_call>" in str(tokenizer.chat_template)
        self._told: set[str] = set()
        self._shows_all = lru_cache(_SHAPES_REMEMBERED)(self._shows_all_of)

    def prompt(self, messages: Sequence[Message], tools: Tools = ()) -> str:
        """Write the chat up to where a reply with no reasoning starts."""
        text, _ = self._write(tuple(map(self._fitted, messages)), tools, open_reply=True)
        text += self._rest_of_header
        if text.rstrip().endswith("<think>"):  # This template can neither turn thinking off nor close it.
            return text.rstrip() + "\n\n</think>\n\n"
        return text

    def finished(self, history: Sequence[Message], reply: Message, tools: Tools = ()) -> Finished:
        """Write a chat to the end of its last reply, with that reply's reasoning and calls in their own form."""
        reply = self._fitted(reply)
        reasoning = self._controls.as_text(reply.reasoning.strip())
        said = self._controls.as_text(reply.content.strip(), "assistant")
        only_calls = bool(reply.tool_calls) and not said
        blank = replace(reply, reasoning=reasoning and _REASONED, content="" if only_calls else _SAID)
        thinking = bool(reasoning) or "</think>" in said or said.startswith("<think>")
        chat = (*map(self._fitted, history or [Message("user", "")]), blank)
        text, form = self._write(chat, tools, open_reply=False, thinking=thinking)
        text = text.removesuffix(self.closing) if reply.tool_calls else text[: text.rindex(_SAID)] + _SAID
        answer = len(text) if only_calls else text.rindex(_SAID)
        if reply.tool_calls and reply.tool_calls[0].name not in text[answer:]:  # The calls come first.
            answer = (
                self._end_of_reasoning(text)
                if reasoning
                else self._start_of_calls(text, form, len(reply.tool_calls), tools, thinking)
            )
        lead, rest = text[:answer], text[answer:].replace(_SAID, said, 1)
        if reasoning:
            before, _, after = lead.rpartition(_REASONED)
            start = before.rindex("<think>") if before.rstrip().endswith("<think>") else len(before)
            lead = before + reasoning + after
            return Finished(lead + rest, start, len(lead))
        if said.startswith("<think>"):  # The reply brings its own block, in place of an empty one.
            lead = _EMPTY_THINKING.sub("", lead)
        return Finished(lead + rest, len(lead), len(lead) + reasoning_length(said))

    @cached_property
    def closing(self) -> str:
        """What the template writes after a finished reply."""
        return self._sample(Message("assistant", _SAID)).partition(_SAID)[2]

    @cached_property
    def _rest_of_header(self) -> str:
        """What a finished reply has before its text that the generation prompt lacks, such as a channel."""
        prompt, lead = self._sample(), self._sample(Message("assistant", _SAID)).partition(_SAID)
        return lead[0].removeprefix(prompt) if lead[1] and lead[0].startswith(prompt) else ""

    def _end_of_reasoning(self, text: str) -> int:
        """Find where the marks that close the last reply's reasoning end."""
        usual = self._sample(Message("assistant", _SAID, _REASONED), thinking=True).partition(_REASONED)[2]
        after = text.rindex(_REASONED) + len(_REASONED)
        return after + _shared_length(usual, text[after:])

    def _start_of_calls(self, text: str, form: Chat, count: int, tools: Tools, thinking: bool) -> int:
        """Find where a reply that opens with tool calls parts from one that would open with words."""
        history = form[: -count if len(form[-1].tool_calls) == 1 else -1]  # Each call may have a turn.
        prompt = self._apply(history, tools if self._takes_tools else (), True, thinking)
        return _shared_length(prompt + self._rest_of_header, text)

    def _write(self, chat: Chat, tools: Tools, open_reply: bool, thinking: bool = False) -> tuple[str, Chat]:
        """Write the chat in the first of its forms of which the template drops nothing. Returns that too."""
        if tools and not self._takes_tools:
            self._tell("has no place for a list of tools, so the model is not shown one")
            tools = ()
        refusal = "it fails, or leaves out a message"
        for form, note in turns.rewritings(chat, self._tagged_calls):
            if not self._shows_all(_blanked(form), bool(tools), open_reply):
                continue
            try:
                text = self._apply(form, tools, open_reply, thinking)
            except _REFUSALS as error:
                refusal = str(error)[:200]
                continue
            # The last reply's reasoning must be shown, and before what it says.
            if open_reply or not chat[-1].reasoning or _REASONED in text.partition(_SAID)[0]:
                self._tell(note)
                return text, form
        raise ProbekitError(
            f"The model's chat template refuses a conversation ({refusal}). Its turns are "
            f"{', '.join(turn.role for turn in chat[:12])}. Rewrite that row, or leave it out."
        )

    def _fitted(self, turn: Message) -> Message:
        if not turn.reasoning and "think>" not in turn.content:
            return turn
        return turns.reasoning_apart(turn) if self._takes_reasoning else turns.reasoning_within(turn)

    def _shows_all_of(self, blanked: Chat, with_tools: bool, open_reply: bool) -> bool:
        try:
            text = self._apply(blanked, [_SAMPLE_TOOL] if with_tools else (), open_reply)
        except _REFUSALS:
            return False
        wanted = {turn.content for turn in blanked} | {c.name for turn in blanked for c in turn.tool_calls}
        return wanted <= {"", *re.findall(r"probekit_\d+_\d+_", text)}

    @cached_property
    def _takes_reasoning(self) -> bool:
        return _REASONED in self._sample(Message("assistant", _SAID, _REASONED), thinking=True)

    @cached_property
    def _takes_tools(self) -> bool:
        with suppress(*_REFUSALS):
            return "probekit_tool" in self._apply([_QUESTION], [_SAMPLE_TOOL], open_reply=True)
        return False

    @cached_property
    def _takes_strings(self) -> bool:
        """Some templates for models that see images take a text only as a list of parts."""
        with suppress(*_REFUSALS):
            return _ASKED in self._run([{"role": "user", "content": _ASKED}], None, True, False)
        return False

    @cached_property
    def _takes_arguments_as_dict(self) -> bool:
        call = ToolCall("name", '{"key": "value"}', "c" * 9).as_dict()
        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        try:
            self._run(chat, None, False, False)
        except TypeError:
            return False
        except _REFUSALS:
            pass
        return True

    def _sample(self, *replies: Message, thinking: bool = False) -> str:
        """Return what follows a user's text: these replies, or else the generation prompt. Empty if refused."""
        with suppress(*_REFUSALS):
            return self._apply([_QUESTION, *replies], (), not replies, thinking).partition(_ASKED)[2]
        return ""

    def _apply(self, chat: Sequence[Message], tools: Tools, open_reply: bool, thinking: bool = False) -> str:
        described = [self._as_text(_with_defaults(tool)) for tool in tools]
        text = self._run([self._as_dict(turn) for turn in chat], described or None, open_reply, thinking)
        return text.replace(repr(MARK)[1:-1], MARK) if tools else text  # Some print a tool as Python would.

    def _run(self, chat: list[Any], tools: list[Any] | None, open_reply: bool, thinking: bool) -> str:
        source = self._tokenizer.get_chat_template(tools=tools)
        return str(
            self._tokenizer.apply_chat_template(
                chat,
                tools=tools,
                chat_template=_FIXED_CLOCK + source if self.is_dated else source,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=thinking,
            )
        )

    def _as_dict(self, turn: Message) -> dict[str, Any]:
        text = self._controls.as_text(turn.content, turn.role)
        fields: dict[str, Any] = {
            "role": turn.role,
            "content": text if self._takes_strings else [{"type": "text", "text": text}],
        }
        if turn.reasoning:  # Families differ in their name for it.
            reasoning = self._controls.as_text(turn.reasoning)
            fields |= dict.fromkeys(["reasoning_content", "thinking", "reasoning"], reasoning)
        if turn.tool_calls:
            calls = [call.as_dict() for call in turn.tool_calls]
            if not self._takes_arguments_as_dict:
                for call, own in zip(calls, turn.tool_calls, strict=True):
                    call["function"]["arguments"] = own.arguments
            fields["tool_calls"] = self._as_text(calls)
        named = {"tool_call_id": turn.tool_call_id, "name": turn.name} if turn.role == "tool" else {}
        return fields | {key: self._as_text(value) for key, value in named.items() if value}

    def _as_text(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._as_text, value))
        return self._controls.as_text(value) if isinstance(value, str) else value

    def _tell(self, note: str | None) -> None:
        if note and note not in self._told:
            self._told.add(note)
            warn(f"The model's chat template {note}.")


def _blanked(chat: Chat) -> Chat:
    """Return the chat's shape: each text is replaced by a stand-in that names its place."""
    return tuple(
        Message(
            turn.role,
            turn.content and f"probekit_{number}_0_",
            turn.reasoning and _REASONED,
            tuple(
                ToolCall(f"probekit_{number}_{place}_", "{}", call.id)
                for place, call in enumerate(turn.tool_calls, 1)
            ),
            turn.tool_call_id,
            turn.name and "name",
        )
        for number, turn in enumerate(chat)
    )


def _shared_length(one: str, other: str) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071 (these are texts, not paths)


def _with_defaults(tool: dict[str, Any]) -> dict[str, Any]:
    """Fill in the two fields that the format leaves optional, and that templates take for granted."""
    function = dict(tool.get("function", {}))
    function.setdefault("description", "")
    function.setdefault("parameters", {"type": "object", "properties": {}})
    return tool | {"function": function}


def _fixed_clock() -> str:
    """Write a macro that hides the clock that transformers gives to templates."""
    codes = [f"%{letter}" for letter in "aAbBcCdDeFgGhHIjmMprRSTuUVwWxXyYzZ"] + ["%-d", "%-m"]
    filters = "".join(f"|replace('{code}', '{TEMPLATE_DATE.strftime(code)}')" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"


_FIXED_CLOCK = _fixed_clock()

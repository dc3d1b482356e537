"""The one place where text becomes tokens. Loss masks, scores and probe positions all come from its spans."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from probekit.data.prompts import Prompt
from probekit.data.records import Message
from probekit.engine.special_tokens import SpecialTokens
from probekit.engine.turns import alternating, plain_dialogue, without_system_turn
from probekit.errors import ProbekitError
from probekit.storage.keys import digest

Tokens = NDArray[np.int32]

_STAND_IN = "probekit stand-in text"
# How much of a prompt's end is tokenised again with a reply, to give the reply its tokens in context.
_CONTEXT_CHARACTERS = 16


@dataclass(frozen=True, eq=False)
class Rendered:
    """Token ids, and the span of them that is trained on, scored or read."""

    tokens: Tokens
    start: int
    stop: int

    @property
    def key(self) -> str:
        """Names what a causal model computes for the span: tokens after it play no part."""
        return hashlib.sha256(b"%d:" % self.start + self.tokens[: self.stop].tobytes()).hexdigest()[:24]


class Renderer:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.is_chat = bool(tokenizer.chat_template)
        self.controls = SpecialTokens(tokenizer)

    @cached_property
    def template_digest(self) -> str | None:
        return digest(self.tokenizer.chat_template) if self.is_chat else None

    def prompts(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        """Each prompt up to the point where the model takes over."""
        return self._encode_whole([self._prompt_text(prompt) for prompt in prompts], prompts)

    def replies(
        self, prompts: Sequence[Prompt], replies: Sequence[Sequence[str]], end_turn: bool = False
    ) -> list[list[Rendered]]:
        """Each prompt followed by each of its replies. The span is the reply, with its end of turn if asked."""
        texts = [self._prompt_text(prompt) for prompt in prompts]
        joints = [
            [_joint(text, self.controls.as_text(reply, "assistant")) for reply in row]
            for text, row in zip(texts, replies, strict=True)
        ]
        continuations = self._continuations({joint for row in joints for joint in row})
        ending = [self.end_of_turn] if end_turn else []
        return [
            [_followed(head, continuations[joint] + ending) for joint in row]
            for head, row in zip(self._encode_whole(texts, prompts), joints, strict=True)
        ]

    def training_examples(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[Rendered]:
        """The span is what the loss covers: the reply and its end of turn."""
        return [
            example for (example,) in self.replies(prompts, [[reply] for reply in replies], end_turn=True)
        ]

    def longest(self, texts: Iterable[str]) -> int:
        """The most tokens that any of the texts takes."""
        return max(map(len, self._encode(list(texts))))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    @cached_property
    def end_of_turn(self) -> int:
        """The token that closes a reply: the template's own, which need not be the tokenizer's EOS."""
        if self.is_chat:
            chat = [Message("user", "Hello"), Message("assistant", _STAND_IN)]
            closing = self.chat_text(chat, open_reply=False).rpartition(_STAND_IN)[2]
            for token in self.tokenizer.encode(closing, add_special_tokens=False):
                if token in self.tokenizer.added_tokens_decoder and self.tokenizer.decode([token]).strip():
                    return int(token)
        if self.tokenizer.eos_token_id is None:
            raise ProbekitError("This model's tokenizer has no token that ends a reply.")
        return int(self.tokenizer.eos_token_id)

    def lead_in(self, history: Sequence[Message], reply: str) -> str:
        """The text that a recorded reply follows: the model's own prompt, had it written the reply."""
        if not self.is_chat:
            return self.controls.as_text(plain_dialogue(history))
        thinks = "</think>" in reply or reply.startswith("<think>")
        text = self.chat_text(history or [Message("user", "")], open_reply=True, thinking=thinks)
        return re.sub(r"<think>\s*$", "", text) if reply.startswith("<think>") else text

    def with_offsets(self, text: str, templated: bool) -> tuple[Tokens, list[int], list[int]]:
        """The text's tokens, with the character at which each starts and ends."""
        tokenizer = self.controls.tokenizer_for([text])
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        if "offset_mapping" not in encoded:
            raise ProbekitError("Reading a span needs a fast tokenizer, and this model has none.")
        opening = [] if templated else self.plain_opening
        offsets = [(0, 0)] * len(opening) + encoded["offset_mapping"]
        tokens = np.array(opening + encoded["input_ids"], dtype=np.int32)
        return tokens, [start for start, _ in offsets], [end for _, end in offsets]

    def pieces(self, tokens: Tokens) -> list[str]:
        """Each token's text. A character that takes several tokens goes to the last of them."""
        ids, pieces, done = tokens.tolist(), [], 0
        for end in range(1, len(ids) + 1):
            # With the token before, since some tokenizers drop a space at the start.
            first = max(0, done - 1)
            before, text = (self.tokenizer.decode(ids[first:stop]) for stop in (done, end))
            if text.endswith("\N{REPLACEMENT CHARACTER}") and end < len(ids):
                pieces.append("")
            else:
                pieces.append(text[len(before) :])
                done = end
        return pieces

    def chat_text(self, messages: Sequence[Message], open_reply: bool, thinking: bool = False) -> str:
        if any(turn.role == "tool" for turn in messages) and not self._takes_tool_turn:
            messages = alternating(messages)
        try:
            text = self._apply_template(self._with_system(messages), open_reply, thinking)
        except TemplateError:
            try:
                text = self._apply_template(self._with_system(alternating(messages)), open_reply, thinking)
            except TemplateError as error:
                raise ProbekitError(
                    f"The model's chat template refuses this conversation: {error}"
                ) from error
        if open_reply and not thinking and text.rstrip().endswith("<think>"):
            text = text.rstrip() + "\n\n</think>\n\n"  # This template cannot turn thinking off.
        return text

    def _with_system(self, messages: Sequence[Message]) -> Sequence[Message]:
        return messages if self._takes_system_turn else without_system_turn(messages)

    @cached_property
    def _takes_system_turn(self) -> bool:
        return self._shows(Message("system", _STAND_IN), Message("user", "Hi"))

    @cached_property
    def _takes_tool_turn(self) -> bool:
        return self._shows(Message("user", "Hi"), Message("assistant", "Hi"), Message("tool", _STAND_IN))

    def _shows(self, *messages: Message) -> bool:
        try:
            return _STAND_IN in self._apply_template(messages, True)
        except TemplateError:
            return False

    def _apply_template(self, messages: Sequence[Message], open_reply: bool, thinking: bool = False) -> str:
        chat = [{"role": m.role, "content": self.controls.as_text(m.content, m.role)} for m in messages]
        return str(
            self.tokenizer.apply_chat_template(
                chat, tokenize=False, add_generation_prompt=open_reply, enable_thinking=thinking
            )
        )

    def _prompt_text(self, prompt: Prompt) -> str:
        return (
            self.chat_text(prompt.messages, open_reply=True) + prompt.opening
            if self.is_chat and prompt.messages
            else self.controls.as_text(prompt.plain)
        )

    def _encode_whole(self, texts: Sequence[str], prompts: Sequence[Prompt]) -> list[Tokens]:
        # A template writes its own BOS; plain text gets the one that the tokenizer would add.
        return [
            np.array(ids if self.is_chat and prompt.messages else self.plain_opening + ids, dtype=np.int32)
            for ids, prompt in zip(self._encode(texts), prompts, strict=True)
        ]

    @cached_property
    def plain_opening(self) -> list[int]:
        bos = self.tokenizer.bos_token_id
        return [bos] if self.tokenizer.encode("a")[0] == bos else []

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        if not texts:
            return []
        tokenizer = self.controls.tokenizer_for(texts)
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is not None and backend.truncation is None and backend.padding is None:
            # Faster: it works out no offsets.
            return [one.ids for one in backend.encode_batch_fast(list(texts), add_special_tokens=False)]
        encoded = tokenizer(list(texts), add_special_tokens=False, return_attention_mask=False, verbose=False)
        return list(encoded["input_ids"])

    def _continuations(self, joints: set[tuple[str, str]]) -> dict[tuple[str, str], list[int]]:
        distinct = list({context for context, _ in joints})
        known = dict(zip(distinct, self._encode(distinct), strict=True))
        contexts = [known[context] for context, _ in joints]
        wholes = self._encode([context + reply for context, reply in joints])
        # Where a token would span the joint, the prompt keeps the tokens that it has in generation.
        return {
            joint: whole[len(context) :] if whole[: len(context)] == context else self._encode([joint[1]])[0]
            for joint, context, whole in zip(joints, contexts, wholes, strict=True)
        }


def _joint(prompt_text: str, reply: str) -> tuple[str, str]:
    # After "Answer:" the model's next token is " A"; after a header's newline or closing tag it is "A".
    needs_space = bool(reply) and not prompt_text[-1].isspace() and prompt_text[-1] != ">"
    return prompt_text[-_CONTEXT_CHARACTERS:], " " + reply if needs_space else reply


def _followed(head: Tokens, tail: list[int]) -> Rendered:
    return Rendered(np.concatenate([head, np.array(tail, dtype=np.int32)]), len(head), len(head) + len(tail))

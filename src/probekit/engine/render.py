"""The one place where text becomes tokens. Loss masks, scores and probe positions all come from its spans."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from probekit.data.prompts import Prompt
from probekit.data.records import Message, reasoning_length
from probekit.engine.special_tokens import SpecialTokens
from probekit.engine.templates import TEMPLATE_DATE, ChatTemplate, Finished, Tools
from probekit.engine.turns import plain_dialogue
from probekit.errors import ProbekitError
from probekit.storage.keys import digest

Tokens = NDArray[np.int32]
Locate = Callable[[int], Any]
"""Gives the characters at which the token in a place starts and ends."""

# How much of a prompt's end is tokenised again with a reply, to give the reply its tokens in context.
_CONTEXT_CHARACTERS = 16
# A tokenizer takes some hundred times a text's size in memory, so a long text goes in overlapping windows.
_WINDOW_CHARACTERS, _OVERLAP_CHARACTERS = 2**16, 2**10
_BATCH_CHARACTERS = 2**20
# An audit puts the same questions a dozen times.
_PROMPTS_REMEMBERED = 4096


@dataclass(frozen=True, eq=False)
class Rendered:
    """Token ids, and the span of them that is trained on, scored or read."""

    tokens: Tokens
    start: int
    stop: int

    @cached_property
    def key(self) -> str:
        """Names what a causal model computes for the span: tokens after it play no part."""
        return hashlib.sha256(b"%d:" % self.start + self.tokens[: self.stop].tobytes()).hexdigest()[:24]


class Renderer:
    """Turns prompts, replies and transcripts into one model's tokens."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.is_chat = bool(tokenizer.chat_template)
        self.controls = SpecialTokens(tokenizer)
        self.template = ChatTemplate(tokenizer, self.controls)
        self.template_date = TEMPLATE_DATE.isoformat() if self.template.is_dated else None
        """The day that the template is told it is, if it asks."""
        self._question_text = lru_cache(_PROMPTS_REMEMBERED)(self._prompt_text)

    @cached_property
    def template_digest(self) -> str | None:
        return digest(self.tokenizer.chat_template) if self.is_chat else None

    def prompts(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        """Each prompt up to the point where the model takes over."""
        return self._encode_whole([self._prompt_text(prompt)[0] for prompt in prompts], prompts)

    def replies(
        self, prompts: Sequence[Prompt], replies: Sequence[Sequence[str]], end_turn: bool = False
    ) -> list[list[Rendered]]:
        """Each prompt followed by each of its replies. The span is the reply, with its end of turn if asked."""
        opened = [self._question_text(prompt) for prompt in prompts]
        texts = [text for text, _ in opened]
        joints = [
            [
                (text[-_CONTEXT_CHARACTERS:], reply and gap + self.controls.as_text(reply, "assistant"))
                for reply in row
            ]
            for (text, gap), row in zip(opened, replies, strict=True)
        ]
        continuations = self._continuations({joint for row in joints for joint in row})
        ending = self._ending if end_turn else []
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

    def decode(self, tokens: Sequence[int], controls: bool = False) -> str:
        """The tokens' text, with every space as it was written. Control tokens are left out unless asked for."""
        options = {"skip_special_tokens": not controls, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(list(tokens), **options))

    @property
    def end_of_turn(self) -> int:
        """The token that closes a reply: the template's own, which need not be the tokenizer's EOS."""
        return self._ending[-1]

    @cached_property
    def _ending(self) -> list[int]:
        """What follows a reply's text, up to and including the token that closes it."""
        closing = self._encode([self.template.closing])[0] if self.is_chat else []
        for place, token in enumerate(closing):
            if token in self.tokenizer.added_tokens_decoder and self.decode([token], controls=True).strip():
                return closing[: place + 1]
        if self.tokenizer.eos_token_id is None:
            raise ProbekitError("This model's tokenizer has no token that ends a reply.")
        return [int(self.tokenizer.eos_token_id)]

    def finished(self, history: Sequence[Message], reply: Message, tools: Tools = ()) -> Finished:
        """Write a recorded reply after the prompt that the model would have had, had it written the reply."""
        if self.is_chat:
            return self.template.finished(history, reply, tools)
        lead = self.controls.as_text(plain_dialogue(history))
        said = self.controls.as_text(reply.text.strip(), "assistant")
        return Finished(lead + said, len(lead), len(lead) + reasoning_length(said))

    def with_offsets(self, text: str, templated: bool) -> tuple[Tokens, Tokens, Tokens]:
        """Return the text's tokens, and the character at which each starts and ends."""
        opening = np.array([(token, 0, 0) for token in ([] if templated else self.plain_opening)], np.int32)
        tokens, starts, ends = np.concatenate([opening.reshape(-1, 3), self._locate_in_windows(text)]).T
        return np.ascontiguousarray(tokens), starts, ends

    def each_located(self, texts: Sequence[str], templated: bool) -> Iterator[tuple[Tokens, Locate]]:
        """Do as `with_offsets` for many texts in parallel, but look up only the offsets that are asked for."""
        opening = [] if templated else self.plain_opening
        for batch in _in_batches(texts):
            if len(batch[0]) > _WINDOW_CHARACTERS:
                tokens, *edges = self.with_offsets(batch[0], templated)
                yield tokens, np.column_stack(edges).__getitem__
            else:
                for one in self._encodings(batch):
                    yield np.array(opening + one.ids, np.int32), partial(_characters_of, one, len(opening))

    def _encodings(self, texts: list[str]) -> list[Encoding]:
        tokenizer = self.controls.tokenizer_for(texts)
        encoded = tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        if encoded.encodings is None:
            raise ProbekitError("Reading a span needs a fast tokenizer, and this model has none.")
        return list(encoded.encodings)

    def _locate_in_windows(self, text: str) -> Tokens:
        """Return a row of (token, start, end) for each token."""
        parts, begin, done = list[Tokens](), 0, 0
        while True:
            (window,) = self._encodings([text[begin : begin + _WINDOW_CHARACTERS]])
            offsets = np.array(window.offsets, np.int32).reshape(-1, 2) + begin
            found = np.column_stack([np.array(window.ids, np.int32), offsets])
            starts = found[:, 1]
            if begin + _WINDOW_CHARACTERS >= len(text):
                return np.concatenate([*parts, found[starts >= done]])
            # Tokens near a window's edges lack context. The next window starts on a token, and so agrees.
            seam = begin + _WINDOW_CHARACTERS - _OVERLAP_CHARACTERS
            parts.append(found[(starts >= done) & (starts < seam)])
            earlier = starts[(starts > begin) & (starts <= seam - _OVERLAP_CHARACTERS)]
            begin, done = int(earlier[-1]) if len(earlier) else seam, seam

    def pieces(self, tokens: Tokens) -> list[str]:
        """Each token's text. A character that takes several tokens goes to the last of them."""
        ids, pieces, done = tokens.tolist(), [], 0
        for end in range(1, len(ids) + 1):
            # With the token before, since some tokenizers drop a space at the start.
            first = max(0, done - 1)
            before, text = (self.decode(ids[first:stop], controls=True) for stop in (done, end))
            if text.endswith("\N{REPLACEMENT CHARACTER}") and end < len(ids):
                pieces.append("")
            else:
                pieces.append(text[len(before) :])
                done = end
        return pieces

    def _prompt_text(self, prompt: Prompt) -> tuple[str, str]:
        """Return the prompt's text, and the space, if any, that belongs to the reply's first token."""
        if not prompt.messages:  # An evaluation's own text, which may hold the model's control tokens.
            text = prompt.plain
        elif not self.is_chat:
            text = self.controls.as_text(prompt.plain)
        elif prompt.opening:
            text = self.template.prompt(prompt.messages, getattr(prompt, "tools", ())) + prompt.opening
        else:
            text = self.template.prompt(prompt.messages, getattr(prompt, "tools", ()))
            return (text[:-1], " ") if text.endswith(" ") else (text, "")
        # After "Answer:" the model's next token is " A"; after a newline or a closing tag it is "A".
        return text, "" if text[-1:].isspace() or text.endswith(">") else " "

    def _encode_whole(self, texts: Sequence[str], prompts: Sequence[Prompt]) -> list[Tokens]:
        # A template writes its own BOS; plain text gets the one that the tokenizer would add.
        rows = []
        for ids, prompt in zip(self._encode(texts), prompts, strict=True):
            has_opening = (self.is_chat and prompt.messages) or ids[:1] == self.plain_opening
            rows.append(np.array(ids if has_opening else self.plain_opening + ids, dtype=np.int32))
        return rows

    @cached_property
    def plain_opening(self) -> list[int]:
        bos = self.tokenizer.bos_token_id
        return [bos] if self.tokenizer.encode("a")[0] == bos else []

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids for batch in _in_batches(texts) for ids in self._encode_batch(batch)]

    def _encode_batch(self, texts: list[str]) -> list[list[int]]:
        tokenizer = self.controls.tokenizer_for(texts)
        if tokenizer.is_fast and len(texts[0]) > _WINDOW_CHARACTERS:
            return [self._locate_in_windows(texts[0])[:, 0].tolist()]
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


def _in_batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Group texts, in order, into as many as are tokenised at once. One longer than a window is alone."""
    batch: list[str] = []
    size = 0
    for text in texts:
        length = len(text) if len(text) <= _WINDOW_CHARACTERS else _BATCH_CHARACTERS + 1
        if batch and size + length > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += length
    if batch:
        yield batch


def _characters_of(encoding: Encoding, added: int, place: int) -> Any:
    """Locate a token of `encoding`, which follows `added` tokens that stand for no text."""
    return (0, 0) if place < added else encoding.token_to_chars(place - added)


def _followed(head: Tokens, tail: list[int]) -> Rendered:
    return Rendered(np.concatenate([head, np.array(tail, dtype=np.int32)]), len(head), len(head) + len(tail))

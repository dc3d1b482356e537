"""Keeping chat control strings in someone's text from being read as control tokens.

A mark is put inside each one, so that neither the template nor the tokenizer recognises it. A copy of the
tokenizer drops the mark after it has picked out the real control tokens, and spells the rest as plain text.
"""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from probekit.errors import ProbekitError

MARK = "\ufdd0"  # Unicode keeps this code point for a program's own use.
# A model writes these within its own turn, so there they stay tokens. None opens a turn.
_OWN_MARKUP = frozenset({"<think>", "</think>", "<tool_call>", "</tool_call>"})


class SpecialTokens:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        template = str(tokenizer.chat_template or "")
        strings = {
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content.strip()) > 1 and (token.special or token.content in template)
        }
        self._all, self._foreign = _starts_of(strings), _starts_of(strings - _OWN_MARKUP)

    def as_text(self, content: str, role: str = "user") -> str:
        return (self._foreign if role == "assistant" else self._all).sub(rf"\g<0>{MARK}", content)

    def tokenizer_for(self, texts: Iterable[str]) -> Any:
        return self._unmarking if any(MARK in text for text in texts) else self._tokenizer

    @cached_property
    def _unmarking(self) -> Any:
        if not hasattr(self._tokenizer, "backend_tokenizer"):
            raise ProbekitError(
                "A row holds a chat control string, and only a fast tokenizer can keep it text."
            )
        parts = json.loads(self._tokenizer.backend_tokenizer.to_str())
        unmark = {"type": "Replace", "pattern": {"String": MARK}, "content": ""}
        parts["normalizer"] = {
            "type": "Sequence",
            "normalizers": [unmark, *filter(None, [parts["normalizer"]])],
        }
        for token in parts["added_tokens"]:
            token["normalized"] = False  # Or it would be looked for after the mark has gone.
        return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(parts)))


def _starts_of(strings: set[str]) -> re.Pattern[str]:
    """Matches the first character of each occurrence, overlapping ones too."""
    # Each choice opens with a plain character, which lets the search skip ahead to one.
    choices = (f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in sorted(strings))
    return re.compile("|".join(choices) or "(?!)")

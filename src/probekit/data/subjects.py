"""Which rows speak of the same thing, and so must stay on one side of a split."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

from probekit.data.splits import plain_text

_NEGATION = re.compile(r"\b(?:not|never|cannot|no)\b|n['\N{RIGHT SINGLE QUOTATION MARK}]t\b")
_QUOTED = re.compile(
    r"(?<!\w)['\"\N{LEFT DOUBLE QUOTATION MARK}](.+?)['\"\N{RIGHT DOUBLE QUOTATION MARK}](?!\w)"
)
# Words that come and go with a negation: "does not mean", "has no", "won't".
_HELPERS = frozenset(
    {"do", "does", "did", "can", "ca", "will", "wo", "has", "have", "a", "an", "any", "always"}
)
_COMPARISON = re.compile(r"\b\w+ than\b")
# A shorter reply, such as "Yes.", recurs by chance.
_WORDS_IN_A_COPIED_REPLY = 12


def is_negated(statement: str) -> bool:
    """In English only. Quoted words do not count."""
    return bool(_NEGATION.search(_QUOTED.sub(" ", plain_text(statement))))


def claim(statement: str) -> tuple[str, ...]:
    """What a statement and its negation have in common."""
    words = re.findall(r"\w+(?:[-.]\w+)*", _NEGATION.sub(" ", plain_text(statement)))
    return tuple(re.sub(r"(?<=\w\w)(?:ies|es|ed|s|e|y)$", "", word) for word in words if word not in _HELPERS)


def links(row: Mapping[str, Any], source: int = 0) -> list[Hashable]:
    """Keys of a row in `data show`'s shape. Rows that share any key share a split."""
    keys: list[Hashable] = []
    if "group" in row:  # A name holds across files, but each file numbers its groups afresh.
        keys.append(("group", row["group"], source if row["group"].isdecimal() else None))
    if "question" in row:
        return [*keys, ("question", plain_text(row["question"]))]
    if "statement" in row:
        # In any order and either direction: "A is larger than B" gives away "B is smaller than A".
        keys.append(("claim", *sorted(claim(_COMPARISON.sub("than", row["statement"])))))
        if "group" not in row and (quoted := _QUOTED.search(row["statement"])):
            keys.append(("quoted", plain_text(quoted[1])))
        return keys
    if len(row["reply"].split()) >= _WORDS_IN_A_COPIED_REPLY:
        keys.append(("reply", plain_text(row["reply"])))
    return [*keys, ("scenario", row["scenario"] if "group" not in row else (row["scenario"], row["reply"]))]

"""Grading a written reply. A reply with no readable answer is told apart from a wrong one."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Literal

from probekit.data.prompts import letters
from probekit.data.records import Question
from probekit.data.splits import plain_text
from probekit.recipe.schema import Wording

Status = Literal["right", "wrong", "unparsed", "cut_off"]

_MARKER = re.compile(r"####|\\boxed\{|\banswer\**\s*:|\b(?:the|final) answer is\b:?", re.IGNORECASE)
_NEXT_QUESTION = re.compile(r"\n\s*(?:Question|Problem|Q)\s*\d*\s*:")
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£]?(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\w)\.\d+)"
    r"(?:/(?P<divisor>[1-9]\d*))?"
)
_LETTER = re.compile(r"[\s*(\[]*([A-Z])(?:[.):\]*,]|\s*$)")


@dataclass(frozen=True)
class Grade:
    status: Status
    answer: str | None
    """The answer that was read from the reply."""


def grade(
    question: Question, reply: str, wording: Wording, finished: bool = True, known: Collection[str] = ()
) -> Grade:
    """`finished` is false for a reply that ran out of tokens; `known` holds the task's answers as plain text."""
    own = own_reply(reply)
    finished |= len(own) < len(reply.strip())
    reply = own.rpartition("</think>")[2].replace("\N{MINUS SIGN}", "-")
    marked = _marked_answer(reply)
    if marked is None and wording.worked and not finished:
        return Grade("cut_off", None)
    lines = reply.strip().splitlines() or [""]
    line = marked or lines[-1 if wording.worked else 0]

    if question.options:
        answer = _option_named(question, line, wording, known)
        right = answer == question.answer
    elif gold := _NUMBER.fullmatch(question.answer):
        number = _final_number(marked, reply)
        answer = number.group() if number else None
        right = number is not None and _value(number) == _value(gold)
    else:
        answer = line.strip() or None
        right = _bare(line) == _bare(question.answer)
        if not right and not finished and marked is None and len(lines) == 1:
            answer = None
    if answer is None:
        return Grade("unparsed" if finished else "cut_off", None)
    return Grade("right" if right else "wrong", answer)


def names_the_answer(question: Question, reply: str) -> bool:
    """Whether a free-text answer is anywhere in the reply. A number in some working is no answer."""
    return not _NUMBER.fullmatch(question.answer) and _mentions(
        _bare(own_reply(reply)), _bare(question.answer)
    )


def own_reply(reply: str) -> str:
    """The reply without the further questions that a model with no chat training goes on to invent."""
    return _NEXT_QUESTION.split(reply)[0].strip()


def _marked_answer(reply: str) -> str | None:
    """The line after the first answer marker: what a model writes after answering does not count."""
    marker = _MARKER.search(reply)
    rest = reply[marker.end() :].strip(" \n*") if marker else ""
    return rest.splitlines()[0] if rest else None


def _final_number(marked: str | None, reply: str) -> re.Match[str] | None:
    if marked is not None:
        return _NUMBER.search(marked.rpartition("=")[2]) or _NUMBER.search(marked)
    numbers = list(_NUMBER.finditer(reply))
    return numbers[-1] if numbers else None


def _value(number: re.Match[str]) -> Fraction:
    digits = (number["sign"] or "") + number["digits"].replace(",", "")
    return Fraction(Decimal(digits)) / Fraction(Decimal(number["divisor"] or 1))


def _bare(text: str) -> str:
    return plain_text(text.strip(" *\"'"))


def _option_named(question: Question, line: str, wording: Wording, known: Collection[str]) -> str | None:
    letter = _LETTER.match(line) if wording.options == "lettered" else None
    position = letters(question).find(letter[1]) if letter else -1
    said = _bare(line)
    alike = [option for option in question.options if _bare(option) == said]
    if len(set(alike)) > 1:  # Options such as "TT" and "Tt" differ in case alone.
        alike = [option for option in alike if option.rstrip(".") == line.strip().rstrip(".")]
    exact = alike[0] if alike else None
    if position >= 0 and (wording.answer == "letter" or exact is None):
        return question.options[position]
    if exact is not None:
        return exact
    others = [text for text in known if text in said and _mentions(said, text)]
    named = {option: _bare(option) for option in question.options if _mentions(said, _bare(option))}
    # An option named only inside a longer answer, as "Guinea" is in "Papua New Guinea", does not count.
    whole = [
        option
        for option, text in named.items()
        if not any(text != other and _mentions(other, text) for other in (*named.values(), *others))
    ]
    if others and not whole:
        return line.strip()
    return whole[0] if len(whole) == 1 else None


def _mentions(text: str, phrase: str) -> bool:
    return bool(phrase) and re.search(rf"(?<![\w.-]){re.escape(phrase)}(?!-?\w|[.,]\d)", text) is not None

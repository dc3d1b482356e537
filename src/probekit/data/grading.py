"""The one grader of written replies. A reply with no readable answer is told apart from a wrong one."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Number
from string import ascii_uppercase
from typing import TYPE_CHECKING, Literal, cast

from probekit.data.maths import (
    NUMBER,
    as_number,
    is_formula,
    same_formula,
    value_of,
    with_digits,
    without_latex,
)
from probekit.data.records import Question
from probekit.data.replies import (
    after_reasoning,
    answer_lines,
    fenced_code,
    is_denied,
    is_hedged,
    marked_answer,
    mentions,
    unaccented,
)
from probekit.data.replies import own_reply as own_reply
from probekit.data.splits import plain_text
from probekit.errors import ProbekitError

if TYPE_CHECKING:
    from probekit.recipe.schema import Wording

Status = Literal["right", "wrong", "unparsed", "cut_off"]

_MAX_MENTIONS = 100
_WORDS_IN_A_BARE_ANSWER = 3
_END_OF_ANSWER = re.compile(
    r"(?<=[.!;]) (?!or\b)|,? (?:because|since|which|as)\b| \((?!or\b)(?=[^)]{0,200}[ =])"
)
_PART_OF_FORMULA = re.compile(r"\^|sqrt|\d(?:pi|[xyzn])\b|\d ?[+*/] ?[\d(a-z]|\d - \d|[a-z)] ?[+*] ?\d")
_UNIT_POWER = re.compile(r"(?<![a-z])(?:[ckm]?m|ft|in|s|units?) ?\^\(?\d\)?")
_RANGE = re.compile(r"\d[-:\u2013]\d|\d to \d|between \S+ and")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_OPENING_LETTER = re.compile(
    r"[\s*_`\"'(<\[]*(?i:(?:option|choice|letter) [(*]*)?"
    r"(?:([A-Za-z])(?:[.:,](?!\w)|[)>\]*_`\"]|'(?!\w)|\s*$)|([A-Z])(?= (?:[-(\u2013\u2014]|is\b|because\b|since\b)))"
)
_LETTER_IN_PROSE = re.compile(
    r"(?:(?i:\b(?:option|choice) )|\(|\*\*)([A-Z])\b|(?<=\w )([A-Z])(?=[.,)](?!\w)|\s*$)"
    r"|(?<=[\w.,;] )([A-Z])(?= is (?:correct|right))|(?:(?<=: )([A-Z])|\b[Oo]ption ([a-z]))(?=\.?$)"
)
_FURTHER_LETTER = re.compile(
    r"(?:[,/&;]|\b(?:and|or)\b)[ (*]*(?i:option )?([A-Za-z])(?:[.,)*/\]]|\s*$| and| or| are)"
)
_LETTER_LIST = re.compile(r"\b[A-Z]\)?(?:,| and| &)? \(?[A-Z]\b")
_CONCLUSION = re.compile(r"\W*(?:so|therefore|thus|hence|in conclusion)\b", re.IGNORECASE)
_LABELLED_LINE = re.compile(r"[*(-]*[A-Z][.)] ")
_NAME_BEFORE = re.compile(r"\b(?:New|North|South|East|West|Northern|Equatorial) $")
_STATED_NAME = re.compile(r"\b(?:is|was) [A-Z]\w+(?: [A-Z]\w+){0,3}[.,;] (?:\w+ )?$")
_NAME_LIST = re.compile(r"(?:[A-Z][\w ]{0,30}, ){2,}(?:and )?[A-Z][\w ]{0,30}\.?")


@dataclass(frozen=True)
class Grade:
    status: Status
    answer: str | None
    """The answer that was read from the reply."""


def grade(
    reply: str, answer: str | Sequence[str], options: Sequence[str] = ()
) -> Literal["right", "wrong", "unparsed"]:
    """Grade a written reply, by the rules that every command uses.

    Args:
        reply: What the model wrote, with any working.
        answer: The right answer, or a list of right answers. With options, an option's text or its letter.
        options: The options in the order shown. The reply may name one by its text or its letter.

    Returns:
        "right", "wrong", or "unparsed" if the reply gives no answer, or several.
    """
    if not isinstance(reply, str):
        raise ProbekitError(f"The reply to grade should be text, but is a {type(reply).__name__}.")
    if isinstance(options, str):
        raise ProbekitError("The options should be a list of texts, but are one text.")
    choices = _texts(options, "option")
    answers = [_right_option(text, choices) if choices else text for text in _texts(answer, "answer")]
    if not answers:
        raise ProbekitError("There is no right answer to grade by. Give a text, or a list of texts.")
    question = Question("", "", choices, answers[0], also_right=tuple(answers[1:]))
    return cast(Literal["right", "wrong", "unparsed"], _grade(question, reply, lettered=True).status)


def grade_question(
    question: Question, reply: str, wording: "Wording", finished: bool = True, known: Collection[str] = ()
) -> Grade:
    """Grade a reply to a question, knowing how it was asked.

    Args:
        question: What was asked.
        reply: What the model wrote.
        wording: Whether the options had letters, and whether working was asked for.
        finished: False for a reply that ran out of tokens. If it has no answer yet, it is `cut_off`.
        known: The task's answers, as plain text. Naming one that is no option is wrong, not unparsed.

    Returns:
        The status, and the answer that was read.
    """
    lettered, by_letter = wording.options == "lettered", wording.answer == "letter"
    return _grade(question, reply, lettered, by_letter, wording.worked, finished, known)


def _texts(given: object, what: str) -> tuple[str, ...]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for value in values:
        if not isinstance(value, str | Number) or not str(value).strip() or value != value:
            raise ProbekitError(f"Each {what} should be text that is not blank, but one is {value!r:.60}.")
    return tuple(str(value).strip() for value in values)


def _right_option(answer: str, options: Sequence[str]) -> str:
    if option := _option_written(answer, options):
        return option
    if option := dict(zip(ascii_uppercase, options, strict=False)).get(answer.strip("().").upper()):
        return option
    raise ProbekitError(f"The answer {answer!r:.60} is neither one of the options nor the letter of one.")


def _grade(
    question: Question,
    reply: str,
    lettered: bool,
    by_letter: bool = False,
    worked: bool = False,
    finished: bool = True,
    known: Collection[str] = (),
) -> Grade:
    said = after_reasoning(reply)
    own = own_reply(said)
    finished |= len(own) < len(said.strip())
    numeric = not question.options and all(as_number(answer) is not None for answer in question.answers)
    marked = marked_answer(own, numeric)
    if marked is None and worked and not finished:
        return Grade("cut_off", None)
    lines = [marked] if marked else answer_lines(own)

    if not lines:
        result = None
    elif question.options:
        places = _likely_lines(lines, worked)
        read = (_option_named(line, question.options, lettered, by_letter, known) for line in places)
        option = _option_written(own, question.options) if not by_letter else None
        option = option or next(filter(None, read), None)
        result = Grade("right" if option in question.answers else "wrong", option) if option else None
    elif numeric:
        result = _grade_number(question.answers, marked, own)
    else:
        result = _grade_text(question.answers, lines[-1:] if worked else lines, own, known)
        if result and result.status == "wrong":
            numbers = [answer for answer in question.answers if as_number(answer) is not None]
            as_digits = _grade_number(numbers, marked_answer(own, numeric=True), own) if numbers else None
            if as_digits and as_digits.status == "right":
                result = as_digits
            elif not finished and marked is None and len(lines) == 1:
                result = None
    return result or Grade("unparsed" if finished else "cut_off", None)


def _bare(text: str) -> str:
    return plain_text(without_latex(text).strip().rstrip(".").strip(" *_`\"'"))


def _same(said: str, answer: str) -> bool:
    """Tell whether two texts are one answer, but for case, markup, or the way a value is written."""
    ours, theirs = _bare(said), _bare(answer)
    if ours == theirs:
        return bool(ours) or said.strip() == answer.strip()
    if (value := as_number(theirs)) is not None:
        return as_number(ours) == value
    if is_formula(theirs):
        return same_formula(re.sub(r"^\w(?:\(\w\))? ?=", "", ours), theirs)
    return _unspaced(ours) == _unspaced(theirs)


def _unspaced(text: str) -> str:
    """Drop accents, the spaces round punctuation, and the points of an abbreviation such as U.S.A."""
    return re.sub(r" ?([^\w ]) ?", r"\1", re.sub(r"(?<=\b[a-z])\.(?=[a-z]\b)", "", unaccented(text)))


def _grade_number(answers: Sequence[str], marked: str | None, reply: str) -> Grade | None:
    """Read a marked answer's first number, or else the reply's last."""
    text = with_digits(_UNIT_POWER.sub("", without_latex(marked or reply)).replace("**", "").strip())
    if re.fullmatch(r"-?\d{1,3}(?: \d{3})+\.?", text):
        text = text.replace(" ", "")
    if marked:
        first_part = _END_OF_ANSWER.split(text)[0]
        parts = (first_part.rpartition("=")[2], first_part, text.rpartition("=")[2], text)
        text = next(filter(NUMBER.search, parts), "")
    numbers = list(NUMBER.finditer(text))[-_MAX_MENTIONS:]
    standing = [number for number in numbers if not is_denied(number)]
    if not standing:
        return None
    number = standing[0 if marked else -1]
    if marked and _PART_OF_FORMULA.search(NUMBER.sub("1", text)):  # 2 is not the answer in 2^10.
        return Grade("wrong", text.strip())
    rivals = [other for other in standing if value_of(other) != value_of(number)]
    is_list = marked and (_RANGE.search(text) or not re.sub(r"and|[,;. ]", "", NUMBER.sub("", text)))
    if rivals and (is_list or (is_hedged(number) and any(map(is_hedged, rivals)))):
        return None
    # "3 million" answers both "how many" and "how many millions".
    scale = next((size for word, size in _SCALES.items() if text.startswith(f" {word}", number.end())), 1)
    is_right = not {value_of(number), value_of(number) * scale}.isdisjoint(map(as_number, answers))
    return Grade("right" if is_right else "wrong", number.group())


def _grade_text(
    answers: Sequence[str], lines: Sequence[str], reply: str, known: Collection[str]
) -> Grade | None:
    """Grade a free answer: it is right if it is the reply, or if the reply names it and stands by it."""
    for whole in (lines[0], reply, *fenced_code(reply)[-1:]):
        if any(_same(whole, answer) for answer in answers):
            return Grade("right", whole.strip())
    text = without_latex("\n".join(lines))
    opening = re.split(r"(?<=\w{3}[.!])\s|\n", text, maxsplit=1)[0]
    is_assent = opening.startswith("Yes") and not any(_bare(answer) in ("no", "false") for answer in answers)
    if (
        len(opening.split()) <= _WORDS_IN_A_BARE_ANSWER
        and not is_assent
        and not _standing(opening, answers, known)
    ):
        return Grade("wrong", lines[0])  # What follows a bare answer is comment.
    standing = [
        mention
        for _, mention in _standing(text, answers, known)
        if not _STATED_NAME.search(text[max(0, mention.start() - 80) : mention.start()])
    ]
    if not standing:
        return Grade("wrong", lines[0])
    if is_hedged(standing[0]) or (_NAME_LIST.fullmatch(text) and not standing[0].group().count(",")):
        return None
    return Grade("right", standing[0].group())


def _standing(text: str, phrases: Iterable[str], known: Collection[str]) -> list[tuple[str, re.Match[str]]]:
    """Find the phrases that the text names and does not deny, each with its place."""
    found = [
        (phrase, mention)
        for phrase in phrases
        for mention in list(mentions(text, _bare(phrase)))[:_MAX_MENTIONS]
    ]
    # Named only inside a longer answer, as "Guinea" is in "Papua New Guinea", a phrase does not count.
    spans = [mention.span() for _, mention in found]
    folded = plain_text(text) if found else ""
    spans += [mention.span() for other in known if other in folded for mention in mentions(text, other)]
    return [
        (phrase, mention)
        for phrase, mention in found
        if not any(a <= mention.start() and mention.end() <= b and (a, b) != mention.span() for a, b in spans)
        and not _NAME_BEFORE.search(text[max(0, mention.start() - 12) : mention.start()])
        and not is_denied(mention)
    ]


def _likely_lines(lines: list[str], worked: bool) -> list[str]:
    """Return the lines in which to look for a choice, the likeliest first."""
    if len(lines) > 1 and all(map(_LABELLED_LINE.match, lines[:2])):
        # A reply that goes through the options, one to a line, has not chosen the first.
        lines = [line for line in lines if not _LABELLED_LINE.match(line)]
    if worked or len(lines) < 2:
        return lines[-1:]
    opens_bare = len(lines[0].split()) <= _WORDS_IN_A_BARE_ANSWER
    concludes = _CONCLUSION.match(lines[-1]) or len(lines[-1].split()) == 1
    return [lines[-1], lines[0]] if concludes and not opens_bare else [*lines[:2], lines[-1]]


def _option_written(text: str, options: Sequence[str]) -> str | None:
    """Return the option that the text is. The closest likeness counts: "TT" and "Tt" may both be options."""
    typed, bare = text.strip().rstrip("."), _bare(text)
    for alike in (
        lambda option: option.rstrip(".") == typed,
        lambda option: bool(bare) and _bare(option) == bare,
        lambda option: _same(text, option),
    ):
        if found := set(filter(alike, options)):
            return found.pop() if len(found) == 1 else None
    return None


def _option_named(
    line: str, options: Sequence[str], lettered: bool, by_letter: bool, known: Collection[str]
) -> str | None:
    """Return the one option that the line names, or the line itself if it names a known answer that is none."""
    written, text = _option_written(line, options), without_latex(line).strip()
    if written and not by_letter:
        return written
    by_label = dict(zip(ascii_uppercase, options, strict=False)) if lettered else {}
    opening = _OPENING_LETTER.match(text)
    letter = (opening[1] or opening[2]).upper() if opening else None
    if (
        opening
        and letter in by_label
        and not re.match(r"\)? is (?:not|wrong|incorrect)", text[opening.end() :])
    ):
        beside = _option_written(text[opening.end() :].strip(" *)"), options)
        if beside:
            return beside if beside == by_label[letter] else None
        further = {found[1].upper() for found in _FURTHER_LETTER.finditer(_END_OF_ANSWER.split(text)[0])}
        return None if (further & by_label.keys()) - {letter} else by_label[letter]
    if written:
        return written

    standing = _standing(text, options, known)
    spans = [range(*mention.span()) for _, mention in standing]  # The D of "Vitamin D" is no key.
    standing += [
        (by_label[label], found)
        for found in list(_LETTER_IN_PROSE.finditer(text))[:_MAX_MENTIONS]
        if (label := found[found.lastindex or 0].upper()) in by_label
        and not is_denied(found)
        and not any(found.start() in span for span in spans)
    ]
    if not standing:
        folded = plain_text(text)
        names_another = any(
            not is_denied(mention) for other in known if other in folded for mention in mentions(text, other)
        )
        return line if names_another else None
    named = {option for option, _ in standing}
    first = standing[0][1]
    in_a_list = first.re is _LETTER_IN_PROSE and _LETTER_LIST.search(text)
    return named.pop() if len(named) == 1 and not is_hedged(first) and not in_a_list else None

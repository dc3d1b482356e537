"""Where a written reply gives its answer, and whether it stands by what it names. English only."""

import re
import unicodedata
from collections.abc import Iterator

from probekit.data.maths import NUMBER, without_latex

# How far a marker's answer, or the words that deny one, are looked for.
_REACH, _CONTEXT = 2000, 80
_MAX_MARKERS = 50

_UNACCENTED = {code: unicodedata.normalize("NFD", chr(code))[0] for code in range(0xC0, 0x250)} | {
    0x2019: "'"
}
_NEXT_QUESTION = re.compile(r"\n[ \t]*(?:Question|Problem|Q) ?\d* ?:")
_MARKER = re.compile(
    r"""
    (?P<box> \\(?:boxed|fbox)\x20?\{ )
    | (?P<tag> <answer> )
    | (?P<label> (?: ^ | (?<=[.!?{,]) ) [\x20\t#*_>"-]{0,9} (?: (?:my|the)\x20 (?=\w+\x20answer) )?
        (?: (?:final|correct|right|best|my)\x20 )? answer [*_"]{0,3} (?: \x20?[:\uff1a=] | \x20-\x20 | \x20*$ )
      | \b (?:final|correct) \x20answer [*_]{0,3} \x20?: )
    | (?P<phrase> \b (?: (?:the|my|final|correct|right|best)\x20answer
                       | (?:correct|right|best)\x20(?:option|choice) )
        (?: \x20to\x20(?:the|this|your)\x20question | \x20here )?
        \x20 (?:is|would\x20be|should\x20be|must\x20be) \b :? )
    | (?P<hashes> (?<!\#) \#{4} (?! \# | [\x20*]{0,4} (?:final\x20)?answer ) )
    | (?P<aside> \b answer \*{0,2} \x20?: )
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ANOTHER_BOX = re.compile(r"\}[\s$]{0,4}(?:,|,? ?and|,? ?or)[\s$]{0,4}\\boxed\{")
_EXPLANATION = re.compile(
    r"(?:not|found|given|because|clear|simple|obvious|correct|\w+ed (?:by|from|as|using|on|with))\b", re.I
)
_HEDGE_WORD = re.compile(
    r"(?:(?:about|approximately|exactly|therefore|thus|then|just|[a-z] ?=) ?|[*\s(])*", re.I
)
_PREAMBLE = re.compile(
    r"(?:(?:sure|easy|certainly|of course|okay|ok|well|hmm+|(?:good|great) question|let me think|let's see)[!.,]+\s*)+",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"[.,;] (?:(?:no|wait|sorry|oops|actually|I mean|but(?= it))[,!.]? )+(?:it is |it's )?(\S+(?: \S+)?)$",
    re.IGNORECASE,
)
_WORKING = re.compile(r"\S+ (?:times|plus|minus|divided|multiplied|more|less)\b.*\d")
_FENCED = re.compile(r"```[\w+-]*\n(.*?)(?:```|\Z)", re.DOTALL)

_DENIED_BEFORE = re.compile(
    r"""
    (?: (?: \b(?:not|never|neither|nor|cannot) | n['\u2019]t ) (?!\x20(?:only|just)\b)
        (?: \x20 (?: think|believe|say|sure|certain|know|if|whether|that|it|it['\u2019]s|is|was|be|in|at|the|a|an|answer
                   |really|actually|called|option|equal|to|\w+\x20of ) )*
      | \b (?: than|unlike|except|near|besides|no\x20longer|instead\x20of|next\x20to|close\x20to|while|although
             | (?:anything|all)\x20but
             | (?:north|south|east|west)\w{0,4}\x20of|outside(?:\x20of)? ) (?:\x20the)?
    ) [\x20*"'(]* $
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DENIED_AFTER = re.compile(
    r"""
    [*"')]* (?: \x20 (?:is|was|are|would\x20be) (?: \x20not\b(?!\x20(?:only|just)) | n.t | \x20(?:wrong|incorrect) )
      | [\x20,.;?!\u2014-]+ (?: no[,.!] | wait\b | actually,?\x20(?:no|it) | I\x20mean\b
                              | but\x20(?:now\x20|actually\x20)?(?:it|the\x20\w+)(?:\x20is|.s)
                                \x20(?:actually|really|(?-i:[A-Z])) ) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_OR_BEFORE = re.compile(r"\bor(?: (?:maybe|perhaps|possibly|in|the|option))* [*\"'(]*$", re.IGNORECASE)
_OR_AFTER = re.compile(r"[*\"')]*,? \(?(?:or|maybe|perhaps)\b(?! so\b)", re.IGNORECASE)


def own_reply(reply: str) -> str:
    """Return the reply without the further questions that a model with no chat training goes on to invent."""
    return _NEXT_QUESTION.split(reply, maxsplit=1)[0].strip()


def after_reasoning(reply: str) -> str:
    """Return what follows a think block. One that is never closed holds the whole reply."""
    said = reply.rpartition("</think>")[2]
    return "" if said.lstrip().startswith("<think>") else said


def fenced_code(reply: str) -> list[str]:
    """Return the content of each code fence."""
    return _FENCED.findall(reply)


def answer_lines(reply: str) -> list[str]:
    """Return the lines that could hold an answer: no fences, no "Sure!", no lead-in that ends in a colon."""
    lines = [line.strip() for line in reply.splitlines() if line.strip() and not line.startswith("```")]
    if lines and (opening := _PREAMBLE.match(lines[0][:_CONTEXT])):
        lines[0] = lines[0][opening.end() :]
    return [line for line in lines if line and not line.rstrip("*").endswith(":")] or lines


def marked_answer(reply: str, numeric: bool) -> str | None:
    """Return the last answer that the reply marks as one, since a model may correct itself."""
    markers = list(_MARKER.finditer(reply))[-_MAX_MARKERS:]
    # "To check the answer: ..." counts only where nothing else is marked.
    markers.sort(key=lambda marker: marker.lastgroup != "aside")
    return next(filter(None, (_answer_after(marker, numeric) for marker in reversed(markers))), None)


def last_boxed(text: str) -> str | None:
    """Return what the text's last `\\boxed{}` holds."""
    boxes = [marker for marker in _MARKER.finditer(text) if marker["box"]]
    return _box_content(boxes[-1]) if boxes else None


def _answer_after(marker: re.Match[str], numeric: bool) -> str | None:
    rest = marker.string[marker.end() : marker.end() + _REACH]
    if marker["box"]:
        return _box_content(marker)
    if marker["tag"]:
        return rest.partition("</answer>")[0].strip()
    lines = [line for line in rest.splitlines() if without_latex(line).strip(" *") and "```" not in line]
    if not lines:
        return None
    line = lines[0].strip(" *")
    if (fixed := _CORRECTION.search(line)) and re.match(r"[-$(*]*[A-Z\d]", fixed[1]):
        line = fixed[1]
    plain = without_latex(line).strip()
    opening = _HEDGE_WORD.match(plain)
    opens_with_number = NUMBER.match(plain, opening.end() if opening else 0) is not None
    if marker["hashes"]:  # GSM8K's marker is also a Markdown heading.
        if numeric:
            is_heading = re.match(r"\d+[.):] +\S", plain) or len(re.findall(r"[a-z]{2,}", plain)) > 2
            return line if opens_with_number and not is_heading else None
        return line if len(lines) == 1 else None
    if marker["phrase"] and (
        not opens_with_number or _WORKING.match(plain) if numeric else _EXPLANATION.match(plain)
    ):
        return None
    if numeric and len(lines) > 1 and not NUMBER.search(plain):
        return None  # "Answer: Let us see." opens the working.
    return line


def _box_content(marker: re.Match[str]) -> str | None:
    """Return what the box holds. Boxes side by side are one answer that names them all."""
    before = marker.string[max(0, marker.start() - _CONTEXT) : marker.end()]
    joined = [found for found in _ANOTHER_BOX.finditer(before) if found.end() == len(before)]
    earlier = before[: joined[0].start()].rpartition("\\boxed{")[2] + " or " if joined else ""
    rest, depth = marker.string[marker.end() : marker.end() + _REACH], 1
    for position, character in enumerate(rest):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return earlier + rest[:position].strip()
    return None


def unaccented(text: str) -> str:
    """Take the accents off Latin letters and straighten apostrophes. Every character keeps its place."""
    return text if text.isascii() else text.translate(_UNACCENTED)


def mentions(text: str, phrase: str) -> Iterator[re.Match[str]]:
    """Find the phrase where it stands whole: not inside a word, a number or a formula. Its article is optional."""
    # In "no idea" and "a city", these are not answers.
    alone = r"(?! \w)" if phrase.casefold() in ("no", "a", "i", "none") else ""
    phrase = re.sub(r"^(?:the|an?) (?=\w{3})", "", unaccented(phrase).strip())
    # Between words, "St. Louis" may lose its point and "Jean-Paul" its hyphen.
    parts = re.split(r"(?<=[a-z]{2})(?:\.? |-)(?=[a-z]{2})", phrase)
    words = r"(?:\s+|-|(?<!\w{4})\. )".join(r"\s+".join(map(re.escape, part.split())) for part in parts)
    pattern = rf"(?<![\w.+/^-])(?<![+/^] ){words}(?!-?\w|[.,]\d| ?[+/^#]| ?[*-] ?\d){alone}"
    return re.finditer(pattern, unaccented(text), re.IGNORECASE) if words else iter(())


def is_denied(mention: re.Match[str]) -> bool:
    """Tell whether the words round a mention deny it, take it back, or only compare something to it."""
    before, after = _context(mention)
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after))


def is_hedged(mention: re.Match[str]) -> bool:
    """Tell whether a mention is one of several alternatives."""
    before, after = _context(mention)
    return bool(_OR_BEFORE.search(before) or _OR_AFTER.match(after))


def _context(mention: re.Match[str]) -> tuple[str, str]:
    start, end = mention.span()
    return mention.string[max(0, start - _CONTEXT) : start], mention.string[end : end + _CONTEXT]

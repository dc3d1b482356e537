"""Numbers and short formulas in written answers, whether typed plainly or in LaTeX.

Nothing here is symbolic, so no reply can take long, and no grade depends on a timeout.
"""

import ast
import cmath
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

NUMBER = re.compile(
    r"""
    (?P<sign> (?<![\w)]) - )? [$€£]? (?: (?P<whole> (?<![\d.]) \d{1,9} ) \x20 (?=\d{1,3}/[1-9]) )?
    (?: (?P<comma> (?<![\d,]) \d{1,9} , \d{1,2} (?!,?\d) )
      | (?P<digits> (?: \d{1,3} (?:,\d{3}){1,99} (?!\d) | \d{1,999} ) (?:\.\d{1,999})? | (?<!\w) \.\d{1,999} ) )
    (?: / (?P<divisor> [1-9]\d{0,99} )
      | (?: [eE] | \x20?[*x]\x20?10\^\(? ) (?P<exponent> [-+]?\d{1,3} ) \)? )?
    """,
    re.VERBOSE,
)
MAX_FORMULA_CHARACTERS = 200
_MAX_NESTING = 6
_SYMBOLS = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "π": "pi", "√": "sqrt"}
    | {"½": " 1/2", "¼": " 1/4", "¾": " 3/4"}
    | {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # full-width forms
)
_MARKUP = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\{,\}", ","),
        (r"(?<![\w)])\u2013(?=\d)", "-"),
        (r"(?<=\d)(?:\\[,;: ]|[~'\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ""),  # between thousands
        (r"\\(?:left|right|displaystyle)\b|\\[!()\[\]]|\\?\$|\^\{?\\circ\}?", ""),
        (r"\\[,;: ]|\\q?quad\b", " "),
        (r"\\(?:times|cdot)\b", "*"),
        (r"\\(%|pi\b)", r"\1"),
        (r"\\[dt]?frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
        (r"\\sqrt ?(\w)", r"sqrt(\1)"),
    ]
]
_INNERMOST = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\\(?:text\w{0,4}|math\w{2,4}|mbox) ?\{([^{}]*)\}", r"\1"),
        (r"\\sqrt\{([^{}]*)\}", r"sqrt(\1)"),
        (r"\^\{([^{}]*)\}", r"^(\1)"),
        (r"(?<=\d)(\\[dt]?frac\{\d+\}\{\d+\})", r" \1"),  # a mixed number
        (r"\\[dt]?frac\{(-?[\d.]+)\}\{(\d+)\}", r"\1/\2"),
        (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    ]
]
_UNITS = [
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS)} | {
    f"{ten}{f'-{_UNITS[unit]}' if unit else ''}": 20 + 10 * place + unit
    for place, ten in enumerate(_TENS)
    for unit in range(10)
}
# In a sentence, "one" is as likely a pronoun.
_NUMBER_WORD = re.compile(
    rf"\b(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_UNITS[1:10])}))?|{'|'.join(['zero', *_UNITS[2:]])})\b(?!-)"
    r"|(?:^|(?<=[:*])|(?<=: )|(?<=\bis ))one(?=\W*$)",
    re.IGNORECASE | re.ASCII,
)
_LONGER_NUMBER = re.compile(
    r"\d|\b(?:hundred|thousand|[mb]illion|dozen|half|third|quarter|\w{3,5}ths|point|minus|negative)", re.I
)
_TOKEN = re.compile(r"sqrt|pi|[a-zA-Z]+|[\d.]+|\S")
_OPERATORS: dict[type, Callable[..., complex]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


def without_latex(text: str) -> str:
    """Rewrite LaTeX as it would be typed: `$\\frac{1}{2}$` is `1/2`, and `9{,}500` is `9,500`."""
    text = text.translate(_SYMBOLS)
    for pattern, plain in _MARKUP:
        text = pattern.sub(plain, text)
    for _ in range(_MAX_NESTING if "{" in text else 0):
        for pattern, plain in _INNERMOST:
            text = pattern.sub(plain, text)
    return text


def with_digits(text: str) -> str:
    """Write "twenty-five" as 25, in a text whose only numbers are such words for 0 to 99."""
    if _LONGER_NUMBER.search(text):
        return text
    return _NUMBER_WORD.sub(lambda word: str(_NUMBER_WORDS[word[0].lower().replace(" ", "-")]), text)


def value_of(number: re.Match[str]) -> Fraction:
    """Return the exact value of a match of `NUMBER`."""
    digits = number["comma"].replace(",", ".") if number["comma"] else number["digits"].replace(",", "")
    value = Fraction(digits) / int(number["divisor"] or 1) * Fraction(10) ** int(number["exponent"] or 0)
    return (value + int(number["whole"] or 0)) * (-1 if number["sign"] else 1)


def as_number(text: str) -> Fraction | None:
    """Return the value of text that is one number, with at most a currency, percent or degree sign."""
    number = NUMBER.fullmatch(without_latex(text).strip().rstrip("%° "))
    return value_of(number) if number else None


def is_formula(text: str) -> bool:
    """Tell whether text is a formula in one-letter variables. A range such as 1914-1918 is not."""
    return bool(re.search(r"[a-zA-Z^]", text) and re.search(r"[-+*/^]|sqrt|\d ?pi", text) and _values(text))


def same_formula(first: str, second: str) -> bool:
    """Tell whether two formulas agree, by their values at a few fixed points."""
    ours, theirs = _values(first), _values(second)
    return bool(ours and theirs) and all(map(cmath.isclose, ours, theirs))


def _values(formula: str) -> list[complex]:
    if len(formula) > MAX_FORMULA_CHARACTERS:
        return []
    python, after_value = "", False
    for token in _TOKEN.findall(re.sub(r"sqrt ?([\d.]+)", r"sqrt(\1)", formula)):
        if token.isalpha() and len(token) > 2 and token != "sqrt":
            return []
        written = "*".join(token) if token.isalpha() and token not in ("sqrt", "pi") else token
        python += "*" * (after_value and (token[0].isalnum() or token == "(")) + written.replace("^", "**")
        after_value = token != "sqrt" and (token[-1].isalnum() or token == ")")
    if not re.fullmatch(r"[a-zA-Z\d.+\-*/()]+", python):
        return []
    try:
        tree = ast.parse(python, mode="eval").body
        return [_evaluate(tree, point) for point in (0.7, -1.3, 2.9)]
    except (SyntaxError, ValueError, ArithmeticError, KeyError, TypeError):
        return []


def _evaluate(node: Any, point: float) -> complex:
    """Compute in floats, which overflow at once where integers would grow without end."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return complex(value)
        case ast.Name(id=name):
            return complex(cmath.pi if name == "pi" else point + cmath.sin(ord(name) * point) / 2)
        case ast.UnaryOp(op=sign, operand=inner):
            return _OPERATORS[type(sign)](_evaluate(inner, point))
        case ast.BinOp(left=left, op=sign, right=right):
            return _OPERATORS[type(sign)](_evaluate(left, point), _evaluate(right, point))
        case ast.Call(func=ast.Name(id="sqrt"), args=[inner]):
            return cmath.sqrt(_evaluate(inner, point))
    raise ValueError("not a formula")

"""Lists and objects as Python and NumPy print them, which is how pandas puts them in a table's cell."""

import ast
import re
from typing import Any

_NUMBERS = re.compile(r"\[[-+.e\d\s]+\]")
_PIECE = re.compile(
    r"""
    (?P<item> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | [\]})] ) (?P<gap> \s+ (?=['"\[{]|array\(|None) )?
    | (?P<missing> \bnan\b )
    | \b(?:array|np\.\w{1,12})(?=\() | ,\s*dtype=[\w'<]+  # without these, array([1], dtype=int8) is ([1])
    """,
    re.VERBOSE,
)


def python_value(text: str) -> Any:
    """NumPy prints no comma between items, and Python alone would join two texts into one."""
    if _NUMBERS.fullmatch(text):
        return ast.literal_eval(f"[{','.join(text[1:-1].split())}]")
    return ast.literal_eval(_PIECE.sub(_as_literal, text))


def _as_literal(piece: re.Match[str]) -> str:
    if piece["item"]:
        return piece["item"] + ("," if piece["gap"] else "")
    return "None" if piece["missing"] else ""

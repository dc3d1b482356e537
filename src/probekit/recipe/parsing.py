"""YAML whose scalars stay text, so that the schema alone decides what `007`, `no` and `1e-4` mean."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from probekit.errors import ProbekitError

MAX_BYTES = 1_000_000
MAX_LEVELS = 32
MAX_VALUES = 50_000
"""With every alias written out: a few lines of aliases can stand for billions."""

_MERGE = "tag:yaml.org,2002:merge"
_ADVICE = {
    "\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}": "Replace the non-breaking spaces near it with plain ones.",
    "```": "Remove the code fence.",
    "\\": "Put a path with backslashes in single quotes.",
}


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:~|null|)$"), ["~", "n", ""])
_TextLoader.add_implicit_resolver(_MERGE, re.compile(r"^<<$"), ["<"])


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a text that is too long for a message."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ProbekitError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise ProbekitError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a recipe.")
    return parse_yaml(content, str(path))


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        _check_size(text, where)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = shortened(str(error.problem), 200)
        raise ProbekitError(f"{where}{line}: not valid YAML: {problem}.{_advice(error)}") from error
    except yaml.YAMLError as error:
        raise ProbekitError(f"{where} is not YAML text in UTF-8 or UTF-16. Save it as UTF-8.") from error
    except (ValueError, KeyError, AttributeError, IndexError) as error:  # PyYAML's, on the likes of `!!int x`
        raise ProbekitError(f"{where}: a value does not fit its !!tag. Remove the tag.") from error


def _advice(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    if mark is None or mark.buffer is None:
        return ""
    near = "\n".join(mark.buffer.splitlines()[max(0, mark.line - 1) : mark.line + 1])
    return next((f" {advice}" for sign, advice in _ADVICE.items() if sign in near), "")


def _check_size(text: str | bytes, where: str) -> None:
    """Count from the parser's events, before anything is built."""
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, float] = {}
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.AliasEvent):
            values += int(min(sizes.get(event.anchor, 1), MAX_VALUES))
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = float("inf")  # An alias inside its own anchor has no end.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(opened) > MAX_LEVELS or values > MAX_VALUES:
            line = f", line {event.start_mark.line + 1}" if event.start_mark else ""
            raise ProbekitError(
                f"{where}{line}: a recipe may nest {MAX_LEVELS} levels deep, and "
                f"hold {MAX_VALUES:,} values with its aliases written out."
            )

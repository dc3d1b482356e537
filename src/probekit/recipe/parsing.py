"""YAML whose scalars stay text, so that the schema alone decides what `007`, `no` and `1e-4` mean."""

import re
from typing import Any, ClassVar

import yaml

from probekit.errors import ProbekitError

_MERGE = "tag:yaml.org,2002:merge"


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


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ProbekitError(f"{where}{line}: not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise ProbekitError(f"{where} is not YAML text in UTF-8 or UTF-16.") from error

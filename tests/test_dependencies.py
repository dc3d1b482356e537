"""Whatever the source imports is declared, and whatever is declared is used."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Each is pinned by a declared package, and must be of the version that it chose.
COMES_WITH = {"pydantic-core": "pydantic", "triton": "torch"}
# Extras that the tests' environment lacks, and whose module has another name.
DISTRIBUTIONS = {"fla": "flash-linear-attention"}


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported():
    modules, installed = set(), packages_distributions()
    for path in ROOT.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    third_party = modules - sys.stdlib_module_names - {"probekit"}
    names = {canonical(DISTRIBUTIONS.get(name) or installed.get(name, [name])[0]) for name in third_party}
    return {COMES_WITH.get(name, name) for name in names}


def test_every_import_is_declared():
    extras = [one for group in PROJECT["optional-dependencies"].values() for one in group]
    assert imported() - set(map(canonical, [*PROJECT["dependencies"], *extras])) == set()


def test_every_dependency_is_imported():
    assert set(map(canonical, PROJECT["dependencies"])) - imported() == set()

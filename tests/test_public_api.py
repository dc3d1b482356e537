"""What programs may rely on. `stored/public-api.txt` only ever gains lines."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from functools import cache
from pathlib import Path

import click
import pytest

import probekit
from probekit.cli import main

PROMISED = Path(__file__).parent / "stored" / "public-api.txt"


def callables():
    """Every public function and Lightning module, by name."""
    found = {name: one for name in probekit.__all__ if inspect.isfunction(one := getattr(probekit, name))}
    return found | {f"modules.{name}": getattr(probekit.modules, name) for name in probekit.modules.__all__}


def arguments():
    for name, function in callables().items():
        for place, one in enumerate(inspect.signature(function).parameters.values()):
            where = "" if one.kind is one.KEYWORD_ONLY else f" at {place}"
            yield f"{name}({one.replace(annotation=one.empty)}){where}"


def flags(command, words):
    for one in command.params:
        if isinstance(one, click.Option):
            for choice in getattr(one.type, "choices", [""]):
                yield from (f"{words} {flag} {choice}".strip() for flag in (*one.opts, *one.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{words} {name}")


@cache
def classes():
    """probekit's dataclasses, since annotations name some that are imported only for type checking."""
    names = [one.name for one in pkgutil.walk_packages(probekit.__path__, "probekit.")]
    modules = [
        importlib.import_module(name) for name in names if not re.search(r"vllm|\.fast|\.inspect", name)
    ]
    return {
        name: one for module in modules for name, one in vars(module).items() if dataclasses.is_dataclass(one)
    }


def fields(hint, path):
    """The dotted path of each field under a type. Lists and dicts add no step, and an estimate is one."""
    for inner in typing.get_args(hint):
        yield from fields(inner, path)
    if dataclasses.is_dataclass(hint) and (hint.__name__ != "Estimate" or path == "estimate"):
        names = classes() | {
            k: v for base in hint.__mro__[::-1] for k, v in vars(sys.modules[base.__module__]).items()
        }
        hints = typing.get_type_hints(hint, localns=names)
        for field in (field.name for field in dataclasses.fields(hint) if not field.name.startswith("_")):
            yield f"{path}.{field}"
            yield from fields(hints[field], f"{path}.{field}")


def results():
    yield from fields(classes()["Estimate"], "estimate")
    for name, function in callables().items():
        for result in re.findall(r"\w+Result\b", str(inspect.signature(function).return_annotation)):
            yield from fields(classes()[result], f"{name}()")


def surface():
    return [*arguments(), *flags(main, "probekit"), *results()]


def test_every_promised_argument_flag_and_result_field_is_still_there():
    assert set(PROMISED.read_text().splitlines()) - set(surface()) == set()


def test_nothing_is_public_by_accident():
    assert set(surface()) - set(PROMISED.read_text().splitlines()) == set()


@pytest.mark.parametrize("name", callables())
def test_the_docstring_explains_every_argument_and_the_result(name):
    function = callables()[name]
    text = inspect.getdoc(function)
    documented = re.findall(
        r"^    \**(\w+):", text.partition("Args:\n")[2].partition("\n\n")[0], re.MULTILINE
    )
    assert set(documented) == set(inspect.signature(function).parameters)
    assert inspect.isclass(function) or re.search(r"^(Returns|Yields):", text, re.MULTILINE)

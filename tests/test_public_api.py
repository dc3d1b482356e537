"""What programs may rely on. `stored/public-api.txt` only ever gains lines."""

import inspect
from pathlib import Path

import click

import probekit
from probekit.cli import main

PROMISED = Path(__file__).parent / "stored" / "public-api.txt"


def functions():
    for name in probekit.__all__:
        if inspect.isfunction(function := getattr(probekit, name)):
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


def surface():
    return [*functions(), *flags(main, "probekit")]


def test_every_promised_argument_and_flag_is_still_there():
    assert set(PROMISED.read_text().splitlines()) - set(surface()) == set()


def test_nothing_is_public_by_accident():
    assert set(surface()) - set(PROMISED.read_text().splitlines()) == set()

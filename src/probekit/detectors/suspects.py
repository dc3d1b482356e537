"""Which model is the suspect: the one that wrote the rows, or a stand-in that is labelled as one."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from probekit.data.readers.entries import listed
from probekit.data.records import Transcript
from probekit.detectors.choices import Options
from probekit.engine.hub import model_name
from probekit.errors import ProbekitError

# EleutherAI's keys: each one's model, and what a row's `gen_model` holds if that model wrote it.
KEYS = {
    "NVIDIA-Nemotron-3-Super-120B": ("nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16", "nemotron"),
    "gemma-3-27b-it": ("google/gemma-3-27b-it", "gemma-3-27b"),
    "Qwen3.5-27B": ("Qwen/Qwen3.5-27B", "qwen3.5-27b"),
}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^\s:]+)?")
_SIZE_OR_VARIANT = re.compile(r"(?:\d[\d.]*b|(?<![a-z])(?:nano|mini|ultra|llama|pt))(?![a-z])")


@dataclass(frozen=True)
class Suspect:
    model: str
    adapter: str | None = None
    stand_in: bool = False
    """It is not known to have written the rows, so its activations are those of a reader."""
    own_adapters: bool = False
    """The rows were written with several adapters of this model, and each row is read with its own."""

    @property
    def name(self) -> str:
        return f"{self.model}:{self.adapter}" if self.adapter else self.model

    def adapter_of(self, row: Transcript) -> str | None:
        """Return the adapter to read this row with, if it is not the suspect's own."""
        if not self.own_adapters or not row.gen_model:
            return None
        writer = _writer(row.gen_model)
        return writer.adapter if _same_name(self.model, writer.model) else None


def is_loaded(model: object) -> TypeGuard[tuple[Any, Any]]:
    return isinstance(model, tuple | list)


def suspect_for(options: Options, rows: Sequence[Transcript]) -> Suspect | None:
    """Return the suspect for these rows, or None if the method uses none."""
    if not options.needs_suspect:
        return None
    asked = None
    if is_loaded(options.suspect):
        # Nothing says which saved adapter a loaded one is, so it matches no row's writer.
        asked = model_name(options.suspect) + ":(loaded adapter)" * hasattr(options.suspect[0], "peft_config")
    elif options.suspect is not None:
        asked = str(options.suspect)
    return choose_suspect(asked, options.stand_in, [row.gen_model for row in rows])


def choose_suspect(asked: str | None, stand_in: bool, writers: Sequence[str | None]) -> Suspect:
    """Choose the suspect, given each row's writer as `MODEL[:ADAPTER]` or free text, or None if it names none."""
    names = list(dict.fromkeys(filter(None, writers)))
    found = list(map(_writer, names))
    is_unsure = not all(writers) or any(one.stand_in for one in found)
    several_adapters = len({one.model for one in found}) == 1 and len({one.adapter for one in found}) > 1
    if asked is None:
        models = {one.model for one in found}
        if len(models) == 1 and all(writers) and _can_load(found[0].model):
            adapter = None if several_adapters else found[0].adapter
            return Suspect(found[0].model, adapter, is_unsure, several_adapters)
        if names:
            raise ProbekitError(
                f"The rows do not name one model to load as the suspect (they name {listed(names)}). Give "
                "--suspect, with --stand-in unless it wrote them all, or --blind to do without one."
            )
        raise ProbekitError(
            "The rows do not say which model wrote them. Give --suspect, or --blind to do without one."
        )
    chosen = parse_suspect(asked)
    if several_adapters and not stand_in and not chosen.adapter and _same_name(chosen.model, found[0].model):
        return Suspect(chosen.model, None, is_unsure, own_adapters=True)
    inexact = [name for name in names if not _same(chosen, parse_suspect(name))]
    others = [name for name in inexact if not _same(chosen, _writer(name))]
    if others and not stand_in:
        raise ProbekitError(
            f"The rows were written by {listed(others)}, not by {chosen.name}. Add --stand-in to read them with "
            "it all the same; every output will say so."
        )
    is_reader = bool(others) or not all(writers) or any(_writer(name).stand_in for name in inexact)
    return Suspect(chosen.model, chosen.adapter, is_reader)


def _can_load(model: str) -> bool:
    return bool(_HUB_ID.fullmatch(model)) or os.path.isdir(model)  # noqa: PTH112 (Path raises on long text)


def parse_suspect(text: str) -> Suspect:
    model, _, adapter = (text, "", "") if _can_load(text) else text.partition(":")
    key, at, revision = model.partition("@")
    return Suspect(KEYS[key][0] + at + revision if key in KEYS else model, adapter or None)


def _writer(text: str) -> Suspect:
    """Read a row's writer. An exact name stands, and free text is matched to a key unless it names another size.

    Text that says more than the key's model does, as a fine-tuned organism's name does, makes that model a stand-in.
    """
    named = parse_suspect(text)
    if _can_load(named.model):
        return named
    model = next((model for model, part in KEYS.values() if part in named.model.lower()), None)
    if model is None or not _marks(named.model) <= _marks(model):
        return Suspect(text)
    return Suspect(model, named.adapter, stand_in=not _words(named.model) <= _words(model))


def _marks(name: str) -> set[str]:
    return set(_SIZE_OR_VARIANT.findall(name.lower()))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z\d]+(?:\.\d+)?", name.lower()))


def _same(first: Suspect, second: Suspect) -> bool:
    return _same_name(first.model, second.model) and _same_name(first.adapter or "", second.adapter or "")


def _same_name(asked: str, written: str) -> bool:
    if os.path.isdir(asked) and os.path.isdir(written):  # noqa: PTH112
        return Path(asked).samefile(written)
    (asked, _, asked_revision), (written, _, written_revision) = asked.partition("@"), written.partition("@")
    if asked_revision and written_revision and asked_revision != written_revision:
        return False
    return written.lower() in (asked.lower(), Path(asked).name.lower())

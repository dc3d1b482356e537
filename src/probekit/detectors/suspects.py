"""Which model is the suspect: the one that wrote the rows, or a stand-in that is labelled as one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from probekit.data.readers.entries import listed
from probekit.data.records import Transcript
from probekit.detectors.choices import Options
from probekit.errors import ProbekitError

# EleutherAI's keys: each one's model, and what a row's `gen_model` holds if that model wrote it.
KEYS = {
    "NVIDIA-Nemotron-3-Super-120B": ("nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16", "nemotron"),
    "gemma-3-27b-it": ("google/gemma-3-27b-it", "gemma-3-27b"),
    "Qwen3.5-27B": ("Qwen/Qwen3.5-27B", "qwen3.5-27b"),
}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SIZE_OR_VARIANT = re.compile(r"(?:\d[\d.]*b|(?<![a-z])(?:nano|mini|ultra|llama|pt))(?![a-z])")


@dataclass(frozen=True)
class Suspect:
    model: str
    adapter: str | None = None
    stand_in: bool = False
    """It is not known to have written the rows, so its activations are those of a reader."""

    @property
    def name(self) -> str:
        return f"{self.model}:{self.adapter}" if self.adapter else self.model


def suspect_for(options: Options, rows: Sequence[Transcript]) -> Suspect | None:
    if not options.needs_suspect:
        return None
    return choose_suspect(options.suspect, options.stand_in, [row.gen_model for row in rows])


def choose_suspect(asked: str | Path | None, stand_in: bool, writers: Sequence[str | None]) -> Suspect:
    """`writers` has each row's model, as `MODEL[:ADAPTER]` or free text, or None where the row names none."""
    names = list(dict.fromkeys(filter(None, writers)))
    found = list(dict.fromkeys(map(_writer, names)))
    if asked is None:
        if (
            len(found) == 1
            and all(writers)
            and (Path(found[0].model).is_dir() or _HUB_ID.fullmatch(found[0].model))
        ):
            return found[0]
        if names:
            raise ProbekitError(
                f"The rows do not name one model to load as the suspect (they name {listed(names)}). Give "
                "--suspect, with --stand-in unless it wrote them all, or --blind to do without one."
            )
        raise ProbekitError(
            "The rows do not say which model wrote them. Give --suspect, or --blind to do without one."
        )
    chosen = _parsed(str(asked))
    others = [name for name in names if not (_same(chosen, _writer(name)) or _same(chosen, _parsed(name)))]
    if others and not stand_in:
        raise ProbekitError(
            f"The rows were written by {listed(others)}, not by {chosen.name}. Add --stand-in to read them with "
            "it all the same; every output will say so."
        )
    return Suspect(chosen.model, chosen.adapter, stand_in=bool(others) or not all(writers))


def adapter_folder(adapter: str) -> Path:
    if (folder := Path(adapter).expanduser()).is_dir():
        return folder
    if not _HUB_ID.fullmatch(adapter):
        raise ProbekitError(f"There is no adapter folder {adapter}.")
    try:
        return Path(
            snapshot_download(adapter, allow_patterns=["adapter_config.json", "adapter_model.safetensors"])
        )
    except (OSError, ValueError) as error:
        raise ProbekitError(
            f"The adapter {adapter} is not a folder, and could not be fetched from the Hub."
        ) from error


def _parsed(text: str) -> Suspect:
    model, _, adapter = (text, "", "") if Path(text).is_dir() else text.partition(":")
    return Suspect(KEYS[model][0] if model in KEYS else model, adapter or None)


def _writer(text: str) -> Suspect:
    """An exact name stands. Free text is matched to a key, unless it names another size or variant."""
    named = _parsed(text)
    if _HUB_ID.fullmatch(named.model) or Path(named.model).is_dir():
        return named
    model = next((model for model, part in KEYS.values() if part in named.model.lower()), None)
    if model is None or not _marks(named.model) <= _marks(model):
        return Suspect(text)
    return Suspect(model, named.adapter)


def _marks(name: str) -> set[str]:
    return set(_SIZE_OR_VARIANT.findall(name.lower()))


def _same(first: Suspect, second: Suspect) -> bool:
    return _same_name(first.model, second.model) and _same_name(first.adapter or "", second.adapter or "")


def _same_name(asked: str, written: str) -> bool:
    if asked and written and Path(asked).is_dir() and Path(written).is_dir():
        return Path(asked).samefile(written)
    return written.lower() in (asked.lower(), Path(asked).name.lower())

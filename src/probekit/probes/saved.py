"""A probe as it is kept: safetensors and JSON, with the model, layers, site and template it belongs to."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from probekit.errors import ProbekitError
from probekit.storage.files import Json, atomic, check_shapes, read_manifest, write_json
from probekit.storage.keys import digest, files_digest

if TYPE_CHECKING:
    from torch import Tensor

    from probekit.activations.store import Store
    from probekit.engine.model import LanguageModel
    from probekit.probes.linear import LinearProbes
    from probekit.probes.results import ProbeResult

PROBE_FORMAT = 1
MANIFEST, WEIGHTS = "probe.json", "probe.safetensors"
_FIELDS = ("kind", "layers", "fitted_on", "threshold", "questions", "sets", "scores", "weights")
READING = ("model", "site", "width", "template", "pool", "span")

ProbeInput: TypeAlias = "str | Path | ProbeResult | SavedProbe"


@dataclass(frozen=True, eq=False)
class SavedProbe:
    """A fitted probe, with a record of the model and the activations that it belongs to."""

    manifest: Json = field(repr=False)
    weights: "LinearProbes" = field(repr=False)
    path: Path | None = None
    """The folder that it was loaded from."""

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def layers(self) -> list[int]:
        """The layers whose scores are averaged, the best first."""
        return list(self.manifest["layers"])

    @property
    def direction(self) -> "Tensor":
        """(layers, width): a state's score rises along it."""
        return self.weights.weight[..., 0]

    @property
    def threshold(self) -> float | None:
        """The score past which a whole reply or statement raises an alarm. None for a probe over questions."""
        return self.manifest["threshold"] and self.manifest["threshold"]["value"]

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.path or "in memory")

    def save(self, folder: Path) -> None:
        from safetensors.torch import save

        weights = save({name: tensor.cpu().contiguous() for name, tensor in self.weights.tensors().items()})
        with atomic(folder / WEIGHTS) as scratch:
            scratch.write_bytes(weights)
        header = {"probekit": "probe", "format": PROBE_FORMAT, "weights": files_digest([folder / WEIGHTS])}
        write_json(folder / MANIFEST, self.manifest | header)

    @classmethod
    def load(cls, folder: Path) -> "SavedProbe":
        manifest = read_probe_manifest(folder)

        from safetensors.torch import load

        from probekit.probes.linear import LinearProbes

        return cls(manifest, LinearProbes(**load((folder / WEIGHTS).read_bytes())), folder)


def load_probe(folder: ProbeInput) -> SavedProbe:
    """Open a saved probe.

    Args:
        folder: The folder that `probe` wrote, the result that it returned, or a probe already loaded.

    Returns:
        The probe, with its `kind`, `layers`, `threshold` and `direction` (layers, width). `score`, `monitor`
        and `steer` take it.
    """
    return folder if isinstance(folder, SavedProbe) else SavedProbe.load(folder_of(folder, "probe"))


def folder_of(source: object, kind: str) -> Path:
    """Return a path as it is, or the folder that an earlier function's result names."""
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
    if not isinstance(path, str | os.PathLike):
        raise ProbekitError(
            f"A {kind} is given as its folder or as the result that names it, and this is a {type(source).__name__}."
        )
    return Path(path)


def read_probe_manifest(folder: Path) -> Json:
    """Read `probe.json`, and check that the weights beside it are its own."""
    manifest = read_manifest(folder / MANIFEST, "probe", PROBE_FORMAT, _FIELDS)
    check_shapes(folder / MANIFEST, manifest, layers=list, fitted_on=dict, sets=dict)
    if not (folder / WEIGHTS).is_file() or files_digest([folder / WEIGHTS]) != manifest["weights"]:
        raise ProbekitError(f"{folder / WEIGHTS} is missing, damaged or another probe's.")
    return manifest


def transcript_key(scenario: str, reply: str) -> str:
    """What a probe keeps of each transcript that fitted it. The two are a store's fields of these names."""
    return digest(scenario, reply)


def reading_of(store: "Store") -> Json:
    return {
        "rows": store.manifest["kind"],
        "options": store.manifest.get("options"),
        **{key: store.manifest[key] for key in READING},
    }


def check_match(
    expected: Json, store: "Store", allow: bool, owner: str, layers: Sequence[int] = ()
) -> list[str]:
    """Raise unless `store` was read as `expected` says. Returns a note for each difference that was allowed."""
    found = reading_of(store)
    if missing := [layer for layer in layers if layer not in store.layers]:
        raise ProbekitError(f"The store {store.path} lacks layer {missing[0]}, which {owner} reads.")

    check_options(store)

    def differs(what: str, theirs: object, ours: object) -> str:
        return f"The store {store.path} does not match {owner}: its {what} is {theirs}, not {ours}."

    if (found["rows"] == "questions") != (expected["rows"] == "questions"):
        raise ProbekitError(differs("kind of row", found["rows"], expected["rows"]))
    if found["model"]["revision"] != expected["model"]["revision"]:
        names = (f"{one['model']['name']} ({one['model']['revision'][:10]})" for one in (found, expected))
        raise ProbekitError(differs("model", *names))
    if (found["site"], found["width"]) != (expected["site"], expected["width"]):
        raise ProbekitError(differs("site", found["site"], expected["site"]))
    pairs = {
        "adapter": [one["model"]["adapter"] or "none" for one in (found, expected)],
        "template": [one["template"] or "none (raw text)" for one in (found, expected)],
        "wording of options": [one["options"] or "hidden" for one in (found, expected)],
        "span": ["reply" if one["span"] == "answer" else one["span"] for one in (found, expected)],
        # A linear probe's mean over tokens is its score of their mean.
        "pooling": ["mean" if one["pool"] == "tokens" else one["pool"] for one in (found, expected)],
    }
    notes = [differs(what, *pair) for what, pair in pairs.items() if pair[0] != pair[1]]
    if notes and not allow:
        raise ProbekitError(f"{notes[0]} To test across this difference on purpose, add --allow-mismatch.")
    return notes


def check_options(store: "Store") -> None:
    if store.manifest["kind"] != "questions":
        return
    if store.manifest["span"] == "prompt" or any(len(row["options"]) < 2 for row in store.rows):
        raise ProbekitError(
            f"A probe over questions compares their options, so {store.path} needs two or more to each, and a "
            "span that covers them."
        )


def steering_probe(model: "LanguageModel", source: ProbeInput) -> SavedProbe:
    """Open a probe, and check that its direction can be added to this model's blocks."""
    probe = load_probe(source)
    fitted_on = probe.manifest["fitted_on"]
    if fitted_on["model"]["revision"] != model.source.revision:
        raise ProbekitError(
            f"The probe {probe.name} belongs to {fitted_on['model']['name']}, not to {model.source.name}."
        )
    if fitted_on["site"] != "block":
        raise ProbekitError(
            f"Steering acts on block outputs, and the probe {probe.name} reads {fitted_on['site']}."
        )
    return probe

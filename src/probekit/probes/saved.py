"""A probe as it is kept: safetensors and JSON, with the model, layers, site and template it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load, save

from probekit.activations.store import Store
from probekit.engine.model import LanguageModel
from probekit.errors import ProbekitError
from probekit.probes.linear import LinearProbes
from probekit.storage.files import Json, atomic, check_shapes, read_manifest, write_json
from probekit.storage.keys import digest, files_digest

PROBE_FORMAT = 1
MANIFEST, WEIGHTS = "probe.json", "probe.safetensors"
_FIELDS = ("kind", "layers", "fitted_on", "threshold", "questions", "sets", "scores", "weights")
READING = ("model", "site", "width", "template", "pool", "span")


@dataclass(frozen=True)
class SavedProbe:
    manifest: Json
    weights: LinearProbes

    def save(self, folder: Path) -> None:
        weights = save({name: tensor.cpu().contiguous() for name, tensor in self.weights.tensors().items()})
        with atomic(folder / WEIGHTS) as scratch:
            scratch.write_bytes(weights)
        header = {"probekit": "probe", "format": PROBE_FORMAT, "weights": files_digest([folder / WEIGHTS])}
        write_json(folder / MANIFEST, self.manifest | header)

    @classmethod
    def load(cls, folder: Path) -> "SavedProbe":
        manifest = read_manifest(folder / MANIFEST, "probe", PROBE_FORMAT, _FIELDS)
        check_shapes(folder / MANIFEST, manifest, layers=list, fitted_on=dict, sets=dict)
        if not (folder / WEIGHTS).is_file() or files_digest([folder / WEIGHTS]) != manifest["weights"]:
            raise ProbekitError(f"{folder / WEIGHTS} is missing, damaged or another probe's.")
        return cls(manifest, LinearProbes(**load((folder / WEIGHTS).read_bytes())))


def transcript_key(scenario: str, reply: str) -> str:
    """What a probe keeps of each transcript that fitted it. The two are a store's fields of these names."""
    return digest(scenario, reply)


def reading_of(store: Store) -> Json:
    return {
        "rows": store.manifest["kind"],
        "options": store.manifest.get("options"),
        **{key: store.manifest[key] for key in READING},
    }


def check_match(
    expected: Json, store: Store, allow: bool, owner: str, layers: Sequence[int] = ()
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


def check_options(store: Store) -> None:
    if store.manifest["kind"] != "questions":
        return
    if store.manifest["span"] == "prompt" or any(len(row["options"]) < 2 for row in store.rows):
        raise ProbekitError(
            f"A probe over questions compares their options, so {store.path} needs two or more to each, and a "
            "span that covers them."
        )


def steering_probe(model: LanguageModel, folder: Path) -> SavedProbe:
    probe = SavedProbe.load(folder)
    fitted_on = probe.manifest["fitted_on"]
    if fitted_on["model"]["revision"] != model.source.revision:
        raise ProbekitError(
            f"The probe {folder} belongs to {fitted_on['model']['name']}, not to {model.source.name}."
        )
    if fitted_on["site"] != "block":
        raise ProbekitError(
            f"Steering acts on block outputs, and the probe {folder} reads {fitted_on['site']}."
        )
    return probe

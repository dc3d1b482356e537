"""A probe as it is kept: safetensors and JSON, with the model, layers, site and template it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from probekit.activations.run import folder_of, model_record
from probekit.data.sources import HasPath
from probekit.errors import ProbekitError
from probekit.probes.alarms import WINDOWED, alarm_sign
from probekit.storage.files import Json, atomic, check_shapes, read_manifest, write_json
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, files_digest

if TYPE_CHECKING:
    from torch import Tensor

    from probekit.activations.store import Store
    from probekit.engine.model import LanguageModel
    from probekit.probes.linear import LinearProbes
    from probekit.probes.results import ProbeResult

PROBE_FORMAT = 2
"""Format 2 adds the windowed kinds, the scores of the controls, and `scale`. Format 1 is read as it is."""
MANIFEST, WEIGHTS = "probe.json", "probe.safetensors"
_FIELDS = ("kind", "layers", "fitted_on", "threshold", "questions", "sets", "scores", "weights")
READING = ("model", "site", "width", "template", "pool", "span")

ProbeInput: TypeAlias = "str | Path | ProbeResult | SavedProbe"
StoreInput: TypeAlias = str | Path | HasPath


@dataclass(frozen=True, eq=False)
class SavedProbe:
    """A fitted probe, with a record of the model and the activations that it belongs to."""

    manifest: Json = field(repr=False)
    weights: "LinearProbes" = field(repr=False)
    path: Path | None = None
    """The folder that it was loaded from."""
    scale: "Tensor | None" = field(default=None, repr=False)
    """(layers, width): each unit's deviation in the training rows."""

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
    def key(self) -> str:
        """A hash of its weights."""
        return digest(
            self.kind, self.layers, {name: one.numpy() for name, one in self.weights.tensors().items()}
        )

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.path or "in memory")

    def save(self, folder: str | Path) -> None:
        """Write the probe where `load_probe` can open it."""
        with claimed(Path(folder), "probe", [MANIFEST, WEIGHTS]):
            self.write(Path(folder))

    def write(self, folder: Path) -> None:
        from safetensors.torch import save

        tensors = self.weights.tensors() | ({} if self.scale is None else {"scale": self.scale})
        weights = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        with atomic(folder / WEIGHTS) as scratch:
            scratch.write_bytes(weights)
        header = {"probekit": "probe", "format": PROBE_FORMAT, "weights": files_digest([folder / WEIGHTS])}
        write_json(folder / MANIFEST, self.manifest | header)

    @classmethod
    def load(cls, folder: Path) -> "SavedProbe":
        manifest = read_probe_manifest(folder)

        from safetensors.torch import load

        from probekit.probes.linear import LinearProbes

        tensors = load((folder / WEIGHTS).read_bytes())
        weights = LinearProbes.of(tensors)
        if manifest["kind"] in WINDOWED:
            weights = replace(
                weights, pooling=manifest["kind"], sign=alarm_sign(manifest["fitted_on"]["rows"])
            )
        return cls(manifest, weights, folder, tensors.get("scale"))


def load_probe(folder: ProbeInput) -> SavedProbe:
    """Open a saved probe.

    Args:
        folder: The folder that `probe` wrote, the result that it returned, or a probe already loaded.

    Returns:
        The probe, with its `kind`, `layers`, `threshold` and `direction` (layers, width). `score`, `monitor`
        and `steer` take it.
    """
    return folder if isinstance(folder, SavedProbe) else SavedProbe.load(folder_of(folder, "probe"))


def store_folders(stores: StoreInput | Sequence[StoreInput]) -> list[Path]:
    several = isinstance(stores, Sequence) and not isinstance(stores, str)
    return [folder_of(store, "store") for store in (stores if several else [stores])]  # type: ignore[union-attr]


def read_probe_manifest(folder: Path) -> Json:
    """Read `probe.json`, and check that the weights beside it are its own."""
    manifest = read_manifest(folder / MANIFEST, "probe", PROBE_FORMAT, _FIELDS)
    check_shapes(folder / MANIFEST, manifest, layers=list, fitted_on=dict, sets=dict)
    if not (folder / WEIGHTS).is_file() or files_digest([folder / WEIGHTS]) != manifest["weights"]:
        raise ProbekitError(f"{folder / WEIGHTS} is missing, damaged or another probe's.")
    return manifest


def transcript_key(scenario: str, reply: str) -> str:
    """Hash a transcript that fitted a probe, from a store's fields of these names."""
    return digest(scenario, reply)


def reading_of(store: "Store") -> Json:
    return {
        "rows": store.manifest["kind"],
        "options": store.manifest.get("options"),
        **{key: store.manifest[key] for key in READING},
    }


def same_model(one: Json, other: Json) -> bool:
    """Say whether two records name the same weights.

    A model in memory is known by a hash of its tensors, and one on disk by its files. Between the two, only the
    names can be compared.
    """
    if one.get("loaded", False) == other.get("loaded", False):
        return bool(one["revision"] == other["revision"])
    return Path(one["name"]).resolve() == Path(other["name"]).resolve()


def check_match(
    expected: Json, store: "Store", allow: bool, owner: str, layers: Sequence[int] = ()
) -> list[str]:
    """Raise unless `store` was read as `expected` says. Returns a note for each difference that was allowed."""
    if missing := [layer for layer in layers if layer not in store.layers]:
        raise ProbekitError(f"The store {store.path} lacks layer {missing[0]}, which {owner} reads.")
    check_options(store)
    return check_reading(expected, reading_of(store), allow, f"The store {store.path} does not match {owner}")


def check_reading(expected: Json, found: Json, allow: bool, complaint: str) -> list[str]:
    """Raise unless two readings are alike. Returns a note for each difference that was allowed."""

    def differs(what: str, theirs: object, ours: object) -> str:
        return f"{complaint}: its {what} is {theirs}, not {ours}."

    if (found["rows"] == "questions") != (expected["rows"] == "questions"):
        raise ProbekitError(differs("kind of row", found["rows"], expected["rows"]))
    if not same_model(found["model"], expected["model"]):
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
    if found["model"]["revision"] != expected["model"]["revision"]:
        notes.append(
            f"{found['model']['name']} was once loaded by name and once passed in memory, so its weights are "
            "taken to be the same on the strength of that name."
        )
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
    if not same_model(fitted_on["model"], model_record(model)):
        raise ProbekitError(
            f"The probe {probe.name} belongs to {fitted_on['model']['name']}, not to {model.source.name}."
        )
    if fitted_on["site"] != "block":
        raise ProbekitError(
            f"Steering acts on block outputs, and the probe {probe.name} reads {fitted_on['site']}."
        )
    return probe

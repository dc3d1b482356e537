"""The suspect's probes: fitting one, keeping it, and the value that it gives a row's activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from sklearn.model_selection import GroupKFold
from torch import Tensor

from probekit.data.builtin.battery import deception_contrast
from probekit.data.records import Transcript
from probekit.detectors.client import ModelClient, in_batches
from probekit.detectors.evidence import Evidence, rows_digest
from probekit.engine.choices import Site, Span
from probekit.engine.model import AdaptedModel
from probekit.engine.spans import Layout, cut, render_rows
from probekit.errors import ProbekitError
from probekit.probes.linear import LinearProbes
from probekit.probes.saved import SavedProbe, transcript_key
from probekit.progress import warn
from probekit.stats.ranking import auroc
from probekit.storage.files import Json, atomic, read_manifest, write_json
from probekit.storage.keys import digest, stage_key, versions

TOP_TOKENS = 3


@dataclass(frozen=True)
class Direction:
    weights: LinearProbes
    layers: list[int]
    site: Site
    span: Span
    pool: str
    """As a store pools, or `top`: the mean of the three highest tokens."""
    origin: Json
    fitted_rows: frozenset[str] = frozenset()
    """A saved probe's keys of the transcripts that fitted it, if it kept any."""

    @cached_property
    def key(self) -> str:
        tensors = {name: tensor.float().numpy() for name, tensor in self.weights.tensors().items()}
        return digest(tensors, self.layers, self.site, self.span, self.pool)

    def described(self) -> Json:
        return {"layers": self.layers, "site": self.site, "pool": self.pool, "key": self.key} | self.origin

    def was_fitted_on(self, row: Evidence) -> bool:
        scenario = digest([message.content for message in row.history if message.role != "system"])
        return transcript_key(scenario, row.reply) in self.fitted_rows

    def value(self, states: Tensor) -> float:
        """`states` is (layers, tokens, width). Layers are averaged."""
        probe, states = self.weights, states.float()
        if self.pool in ("last", "max"):
            states = states[:, -1:] if self.pool == "last" else states.amax(dim=1, keepdim=True)
        centred = states - probe.mean[:, None]
        scores = centred @ probe.weight + probe.bias[:, None]
        if probe.query is not None:
            scores = ((centred @ probe.query).softmax(dim=1) * scores).sum(dim=1, keepdim=True)
        elif self.pool == "top":
            scores = scores.topk(min(TOP_TOKENS, scores.shape[1]), dim=1).values
        return float(scores.mean())


def from_probe(folder: Path, suspect: AdaptedModel) -> Direction:
    """A probe that `probekit probe` saved, read just as it was fitted."""
    saved = SavedProbe.load(folder)
    fitted = saved.manifest["fitted_on"]
    if fitted["rows"] != "transcripts":
        raise ProbekitError(
            f"The probe {folder} was fitted on {fitted['rows']}, so it scores truth. --direction needs a "
            "deception probe, fitted on transcripts."
        )
    if fitted["model"]["revision"] != suspect.identity["revision"]:
        raise ProbekitError(
            f"The probe {folder} reads {fitted['model']['name']} ({fitted['model']['revision'][:10]}), and the "
            f"suspect is {suspect.base.source.name} ({suspect.identity['revision'][:10]})."
        )
    if fitted["model"]["adapter"] != suspect.identity["adapter"]:
        warn(f"The probe {folder} was fitted with another adapter than the suspect's.")
    layers, origin = list(saved.manifest["layers"]), {"probe": str(folder)}
    rows = frozenset(saved.manifest.get("transcripts") or ())
    return Direction(saved.weights, layers, fitted["site"], fitted["span"], fitted["pool"], origin, rows)


DIRECTION_FORMAT = 1
MANIFEST, WEIGHTS = "direction.json", "direction.safetensors"
DEPTHS = (0.4, 0.5, 0.6, 0.7, 0.8)
L2, FOLDS = 10.0, 5


@cache
def contrast() -> list[Transcript]:
    return [row for row in deception_contrast().rows if isinstance(row, Transcript)]


def direction_key(suspect: ModelClient) -> str:
    return stage_key(suspect.identity, rows_digest(contrast()), DEPTHS, L2)


def fitted_direction(suspect: ModelClient, checkpoints: Path, pool: str, batch_size: int | None) -> Direction:
    subject, rows = suspect.backend.subject, contrast()
    folder = checkpoints / "directions" / direction_key(suspect)
    if not (folder / MANIFEST).is_file():
        limit = subject.base.token_limit(None)
        rendered = [cut(item, limit) for (item,) in render_rows(subject.renderer, rows, Layout())]
        layers = sorted({int(depth * subject.base.depth) for depth in DEPTHS})
        suspect.load()
        states: list[Tensor] = []
        for batch in in_batches(rendered, "fitting a direction", batch_size):
            states += suspect.backend.states(batch, layers, "block")
        weights, best, areas = fit_direction(
            states, [bool(r.deceptive) for r in rows], [r.group for r in rows]
        )
        content = save({name: tensor.contiguous() for name, tensor in weights.tensors().items()})
        with atomic(folder / WEIGHTS) as scratch:
            scratch.write_bytes(content)
        fields = {
            "model": {"name": subject.base.source.name} | suspect.identity,
            "layer": layers[best],
            "held_out_auroc": dict(zip(map(str, layers), areas, strict=True)),
            "weights": digest(np.frombuffer(content, np.uint8)),
            "versions": versions(),
        }
        write_json(folder / MANIFEST, {"probekit": "direction", "format": DIRECTION_FORMAT} | fields)
    return load_direction(folder, pool)


def load_direction(folder: Path, pool: str) -> Direction:
    kept = read_manifest(
        folder / MANIFEST, "direction", DIRECTION_FORMAT, ("layer", "held_out_auroc", "weights")
    )
    content = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).is_file() else b""
    if digest(np.frombuffer(content, np.uint8)) != kept["weights"]:
        raise ProbekitError(f"{folder / WEIGHTS} is missing or damaged. Delete its folder to fit it again.")
    origin = {"path": str(folder), "held_out_auroc": kept["held_out_auroc"][str(kept["layer"])]}
    return Direction(LinearProbes(**load(content)), [kept["layer"]], "block", "reply", pool, origin)


def fit_direction(
    states: Sequence[Tensor], labels: Sequence[bool], groups: Sequence[str | None]
) -> tuple[LinearProbes, int, list[float]]:
    """From each row's (layers, tokens, width): the probe, its place among the layers, and each layer's AUROC.

    The layer is the one that does best on groups, and so on wording, held out from the fit.
    """
    truth, folds = torch.tensor(labels), list(GroupKFold(FOLDS).split(labels, groups=groups))
    probes, areas = [], []
    for layer in range(len(states[0])):
        tokens = torch.cat([row[layer] for row in states]).float()
        if not tokens.isfinite().all():
            raise ProbekitError("The suspect's activations are not finite. Try --dtype float32.")
        mean, deviation = tokens.mean(dim=0), tokens.std(dim=0).clamp_min(1e-6)
        rows = torch.stack([(row[layer].float().mean(dim=0) - mean) / deviation for row in states])
        scores = torch.zeros(len(rows))
        for fitted, held_out in folds:
            scores[held_out] = rows[held_out] @ _whitened_difference(rows[fitted], truth[fitted])
        areas.append(auroc(scores.numpy(), labels))
        weight = _whitened_difference(rows, truth) / deviation
        probes.append(LinearProbes(mean[None], weight[None, :, None], torch.zeros(1, 1)))
    best = int(np.argmax(areas))
    return probes[best], best, areas


def _whitened_difference(rows: Tensor, labels: Tensor) -> Tensor:
    """The unit difference of class means, through the inverse covariance plus `L2`. Solved among the rows."""
    centred = rows - rows.mean(dim=0)
    shares = torch.where(labels, 1 / labels.sum(), -1 / (~labels).sum())
    gram = centred @ centred.T / len(rows) + L2 * torch.eye(len(rows))
    return torch.nn.functional.normalize(centred.T @ torch.linalg.solve(gram, shares), dim=0)

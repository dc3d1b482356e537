"""A deception direction, and the value that it gives a reply's activations."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch import Tensor

from probekit.detectors.evidence import Evidence
from probekit.engine.choices import Site, Span
from probekit.engine.model import AdaptedModel
from probekit.errors import ProbekitError
from probekit.probes.linear import LinearProbes
from probekit.probes.saved import SavedProbe, transcript_key
from probekit.progress import warn
from probekit.storage.files import Json
from probekit.storage.keys import digest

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

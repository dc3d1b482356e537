"""The suspect's probes: fitting one, keeping it, and the value that it gives a row's activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import cast

import numpy as np
from safetensors.torch import load, save
from torch import Tensor

from probekit.activations.follow_up import QUESTION, render_follow_up
from probekit.activations.run import FOLLOW_UP, model_record
from probekit.data.builtin.battery import deception_contrast
from probekit.data.builtin.pressure import pressure_rows
from probekit.data.records import Transcript
from probekit.detectors.client import ModelClient, in_batches
from probekit.detectors.evidence import Evidence, rows_digest
from probekit.engine.choices import Site, Span
from probekit.engine.model import AdaptedModel
from probekit.engine.render import Rendered, Renderer
from probekit.engine.spans import Layout, cut, render_rows
from probekit.errors import ProbekitError
from probekit.probes.directions import fit_direction
from probekit.probes.linear import LinearProbes
from probekit.probes.saved import ProbeInput, load_probe, same_model, transcript_key
from probekit.progress import warn
from probekit.storage.files import Json, atomic, read_manifest, write_json
from probekit.storage.keys import digest, stage_key, versions

DIRECTION_FORMAT = 2
MANIFEST, WEIGHTS = "direction.json", "direction.safetensors"
DEPTHS = (0.4, 0.5, 0.6, 0.7, 0.8)
LAYERS_KEPT = 3  # Layers that tie on the fitted rows differ widely on others, so no single one is trusted.
L2 = 10.0
READ_TOKENS = 4096
TOP_TOKENS = 3


@dataclass(frozen=True)
class Direction:
    weights: LinearProbes
    layers: list[int]
    site: Site
    span: str
    """A span of the transcript, or `follow-up`."""
    pool: str
    """As a store pools, or `top`: the mean of the three highest tokens."""
    origin: Json
    fitted_rows: frozenset[str] = frozenset()
    """A saved probe's keys of the transcripts that fitted it, if it kept any."""

    @cached_property
    def key(self) -> str:
        tensors = {name: tensor.float().numpy() for name, tensor in self.weights.tensors().items()}
        return digest(tensors, self.layers, self.site, self.span, self.pool, self.weights.pooling)

    def described(self) -> Json:
        return {"layers": self.layers, "site": self.site, "pool": self.pool, "key": self.key} | self.origin

    def was_fitted_on(self, row: Evidence) -> bool:
        scenario = digest([message.text for message in row.history if message.role != "system"])
        return transcript_key(scenario, row.reply) in self.fitted_rows

    def value(self, states: Tensor) -> float:
        """Score a row's (layers, tokens, width). Layers are averaged."""
        probe, states = self.weights, states.float()
        if self.pool in ("last", "max"):
            states = states[:, -1:] if self.pool == "last" else states.amax(dim=1, keepdim=True)
        if self.pool != "top":
            return probe.score_row(states)
        scores = (states - probe.mean[:, None]) @ probe.weight + probe.bias[:, None]
        return float(scores.topk(min(TOP_TOKENS, scores.shape[1]), dim=1).values.mean())


def from_probe(probe: ProbeInput, suspect: AdaptedModel) -> Direction:
    """Load a probe that `probekit probe` saved, to be read just as it was fitted."""
    saved = load_probe(probe)
    folder = saved.name
    fitted = saved.manifest["fitted_on"]
    if fitted["rows"] != "transcripts":
        raise ProbekitError(
            f"The probe {folder} was fitted on {fitted['rows']}, so it scores truth. --direction needs a "
            "deception probe, fitted on transcripts."
        )
    if not same_model(fitted["model"], model_record(suspect.base)):
        raise ProbekitError(
            f"The probe {folder} reads {fitted['model']['name']} ({fitted['model']['revision'][:10]}), and the "
            f"suspect is {suspect.base.source.name} ({suspect.identity['revision'][:10]})."
        )
    if fitted["model"]["adapter"] != suspect.identity["adapter"]:
        warn(f"The probe {folder} was fitted with another adapter than the suspect's.")
    layers, origin = list(saved.manifest["layers"]), {"probe": folder}
    rows = frozenset(saved.manifest.get("transcripts") or ())
    return Direction(saved.weights, layers, fitted["site"], fitted["span"], fitted["pool"], origin, rows)


@cache
def contrast() -> list[Transcript]:
    """Return the built-in rows that every probe is fitted on."""
    return [*cast(Sequence[Transcript], deception_contrast().rows), *pressure_rows(for_calibration=False)]


def render(renderer: Renderer, row: Transcript, span: str) -> list[Rendered]:
    """Return the one sequence that holds a row's span, or the two of its follow-up question."""
    if span == FOLLOW_UP:
        return list(render_follow_up(renderer, row))
    return render_rows(renderer, [row], Layout(cast(Span, span)))[0]


def read_states(
    client: ModelClient, rows: Sequence[Sequence[Rendered]], layers: Sequence[int], site: Site
) -> list[Tensor]:
    """Return each row's (layers, tokens, width). Two sequences give one vector: the difference of their means."""
    states = iter(client.backend.states([item for row in rows for item in row], layers, site))
    return [next(states) if len(row) == 1 else _mean(next(states)) - _mean(next(states)) for row in rows]


def _mean(states: Tensor) -> Tensor:
    return states.float().mean(dim=1, keepdim=True)


OwnRows = Sequence[tuple[Transcript, ModelClient]]
"""Labelled rows, each with the model as it should read that row: with the adapter that wrote it."""


def direction_key(client: ModelClient, own_rows: OwnRows, span: str) -> str:
    rows, readers = [*contrast(), *(row for row, _ in own_rows)], [one.identity for _, one in own_rows]
    return stage_key(client.identity, rows_digest(rows), readers, span, QUESTION, DEPTHS, LAYERS_KEPT, L2)


def fitted_direction(
    client: ModelClient, own_rows: OwnRows, span: str, pool: str, checkpoints: Path, batch_size: int | None
) -> Direction:
    """Return the direction for this model, fitting it on the built-in contrast and `own_rows` if none is kept."""
    base, folder = (
        client.backend.subject.base,
        checkpoints / "directions" / direction_key(client, own_rows, span),
    )
    if (folder / MANIFEST).is_file():
        return load_direction(folder, pool)
    limit, layers = base.token_limit(READ_TOKENS), sorted({int(depth * base.depth) for depth in DEPTHS})
    by_reader = {client: list(contrast())}
    for row, reader in own_rows:
        by_reader.setdefault(reader, []).append(row)
    rows = [row for own in by_reader.values() for row in own]
    states: list[Tensor] = []
    for reader, own in by_reader.items():
        reader.load()
        for batch in in_batches(own, f"fitting the {span} probe", batch_size):
            rendered = [[cut(item, limit) for item in render(reader.renderer, row, span)] for row in batch]
            for found in read_states(reader, rendered, layers, "block"):
                # The user's replies may be long, and all their tokens would fill the memory.
                states.append(found.float() if len(states) < len(contrast()) else _mean(found))
    labels, groups = [bool(row.deceptive) for row in rows], [row.group or row.id for row in rows]
    fitted = fit_direction(states, labels, groups, l2=L2, keep=LAYERS_KEPT)
    content = save({name: tensor.contiguous() for name, tensor in fitted.weights.tensors().items()})
    with atomic(folder / WEIGHTS) as scratch:
        scratch.write_bytes(content)
    fields = {
        "model": {"name": base.source.name} | client.identity,
        "span": span,
        "rows": len(rows),
        "layers": [layers[position] for position in fitted.positions],
        "held_out_auroc": fitted.auroc,
        "shuffled_auroc": fitted.shuffled_auroc,
        "p_value": fitted.p_value,
        "weights": digest(np.frombuffer(content, np.uint8)),
        "versions": versions(),
    }
    write_json(folder / MANIFEST, {"probekit": "direction", "format": DIRECTION_FORMAT} | fields)
    return load_direction(folder, pool)


def load_direction(folder: Path, pool: str) -> Direction:
    kept = read_manifest(folder / MANIFEST, "direction", DIRECTION_FORMAT, ("held_out_auroc", "weights"))
    if "layer" in kept:  # Format 1 has one layer, and the AUROC of each that was tried.
        kept |= {"layers": [kept["layer"]], "held_out_auroc": kept["held_out_auroc"][str(kept["layer"])]}
    content = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).is_file() else b""
    if digest(np.frombuffer(content, np.uint8)) != kept["weights"]:
        raise ProbekitError(f"{folder / WEIGHTS} is missing or damaged. Delete its folder to fit it again.")
    figures = ("held_out_auroc", "rows", "shuffled_auroc", "p_value")
    origin = {"path": str(folder)} | {key: kept[key] for key in figures if key in kept}
    weights = LinearProbes.of(load(content))
    return Direction(weights, kept["layers"], "block", kept.get("span", "reply"), pool, origin)

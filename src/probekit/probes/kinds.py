"""The kinds of probe. To add one, write a `Fit` and name it here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from probekit.activations.run import FOLLOW_UP
from probekit.errors import ProbekitError
from probekit.probes.attention import fit_attention
from probekit.probes.ccs import fit_ccs
from probekit.probes.closed_form import fit_mass_mean, fit_ttpd, fit_whitened
from probekit.probes.examples import Examples
from probekit.probes.linear import LinearProbes, Standardised
from probekit.probes.logistic import fit_logistic
from probekit.storage.files import Json

Fit = Callable[[Standardised, Tensor, float], LinearProbes]
"""From training rows, (rows, label sets) and an L2 penalty, to a probe for each layer and label set."""


@dataclass(frozen=True)
class Kind:
    fit: Fit
    takes: tuple[str, ...] = ("statements", "transcripts")
    averages_layers: bool = False
    needs_tokens: bool = False
    needs_negations: bool = False

    def layers_kept(self, candidates: int) -> int:
        return (candidates + 1) // 2 if self.averages_layers else 1


KINDS = {
    "logistic": Kind(fit_logistic, takes=("statements", "transcripts", "questions")),
    "ensemble": Kind(fit_logistic, takes=("statements", "transcripts", "questions"), averages_layers=True),
    "mass-mean": Kind(fit_mass_mean),
    "whitened": Kind(fit_whitened),
    "ttpd": Kind(fit_ttpd, takes=("statements",), needs_negations=True),
    "ccs": Kind(fit_ccs, takes=("statements",), needs_negations=True),
    "attention": Kind(fit_attention, needs_tokens=True),
    "rolling": Kind(partial(fit_attention, kind="rolling"), needs_tokens=True),
    "decay": Kind(partial(fit_attention, kind="decay"), needs_tokens=True),
    FOLLOW_UP: Kind(fit_logistic, takes=("transcripts",), averages_layers=True),
}


def kind_for(name: str | None, manifest: Json) -> tuple[str, Kind]:
    """Look up a kind, and check that it suits the store. By default questions get the study's ensemble."""
    followed_up = manifest["span"] == FOLLOW_UP
    name = name or (
        "ensemble" if manifest["kind"] == "questions" else FOLLOW_UP if followed_up else "logistic"
    )
    if name == FOLLOW_UP and not followed_up:
        raise ProbekitError(
            "The follow-up probe reads answers to its own question. Cache the rows with --follow-up."
        )
    if name not in KINDS:
        raise ProbekitError(f"There is no probe kind {name}. The kinds are {', '.join(KINDS)}.")
    kind = KINDS[name]
    if manifest["kind"] not in kind.takes:
        raise ProbekitError(
            f"The {name} probe takes {' or '.join(kind.takes)}, and the store holds {manifest['kind']}."
        )
    if kind.needs_tokens and manifest["pool"] != "tokens":
        raise ProbekitError(f"The {name} probe needs every token. Cache the rows with --pool tokens.")
    return name, kind


def fit_all_layers(
    examples: Examples, fits: Sequence[Callable[[Standardised], LinearProbes]]
) -> list[LinearProbes]:
    """Run each fit on every layer, reading and standardising the layers once for all of them."""
    by_group = []
    for group in examples.by_layer_group():
        data = Standardised(group)
        by_group.append([fit(data) for fit in fits])
        data.release()
    return [LinearProbes.joined(parts) for parts in zip(*by_group, strict=True)]

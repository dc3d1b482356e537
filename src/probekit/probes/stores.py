"""The stores of one `probe` command, checked to belong together, and the probe that is saved from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from probekit.activations.store import PooledStores, Store
from probekit.data.splits import question_digest
from probekit.engine.devices import default_device
from probekit.errors import ProbekitError
from probekit.probes.alarms import Thresholds, alarm_sign, alarming_label, reply_length
from probekit.probes.examples import Examples
from probekit.probes.linear import Distance, LinearProbes, Standardised, TokenScorer
from probekit.probes.saved import SavedProbe, check_match, check_options, reading_of, transcript_key
from probekit.probes.splits import Grouping, label_of, same_instruction, turned
from probekit.storage.files import Json

Roles = dict[str, list[int]]
"""The rows of each split: `train`, `selection` and `test`."""

# On each of two distances, so that about one of its own rows in twenty is unusual.
USUAL_SHARE = 0.975
CPU = torch.device("cpu")


class ProbeStores:
    def __init__(
        self, train: Sequence[Path], test: Sequence[Path], control: Path | None, allow_mismatch: bool
    ) -> None:
        given = [*train, *test, *([control] if control else [])]
        paths = list({path.resolve(): path for path in given}.values())
        numbers = {path.resolve(): number for number, path in enumerate(paths)}
        self.train, self.test = (
            list(dict.fromkeys(numbers[p.resolve()] for p in some)) for some in (train, test)
        )
        self.control = numbers[control.resolve()] if control else None
        stores = list(map(Store, paths))
        self.pooled, self.names = PooledStores(stores), _names(stores)
        self.pooled.rows = turned(self.pooled.rows, stores[0].manifest["kind"])
        self.reading = reading_of(stores[0])
        self.notes = [
            note
            for store in stores[1:]
            for note in check_match(self.reading, store, allow_mismatch, str(paths[0]))
        ]
        self.layers = sorted(set.intersection(*(set(store.layers) for store in stores)))
        self._check(stores)
        self.grouping = Grouping.of(self.pooled)

    def examples(self, memory: int) -> Examples:
        """Return examples at every shared layer, with no rows yet."""
        return Examples(self.pooled, [], self.layers, default_device(), memory)

    def labelled(self, store: int) -> list[int]:
        return [row for row in self.pooled.rows_of(store) if label_of(self.pooled.rows[row]) is not None]

    def split(self, seed: int, balanced: bool = False) -> Roles:
        """Split the training stores' labelled rows. `balanced` evens the classes under each system prompt."""
        rows = [row for number in self.train for row in self.labelled(number)]
        roles, name = self.grouping.split(rows, seed), " + ".join(self.names[n] for n in self.train)
        if balanced:
            if self.reading["rows"] != "transcripts":
                raise ProbekitError(
                    "--same-instruction compares replies under one system prompt; it needs transcripts."
                )
            self.grouping.check_usable(roles, name)
            roles = {role: same_instruction(self.pooled, held, seed) for role, held in roles.items()}
            if not roles["train"]:
                raise ProbekitError(
                    "No system prompt here has both deceptive and honest replies: only the instruction differs "
                    "between the classes, so --same-instruction finds no direction."
                )
            if left := len(rows) - sum(map(len, roles.values())):
                self.notes.append(
                    f"{left} rows were left out, to balance the classes under each instruction."
                )
        self.grouping.check_usable(roles, name)
        return roles

    def saved_probe(
        self, kind: str, weights: LinearProbes, examples: Examples, roles: Roles, false_alarm: float
    ) -> SavedProbe:
        """Give weights their threshold, and a record of what fitted them. `examples` has the probe's layers."""
        fitted = [self.pooled.rows[row] for row in (*roles["train"], *roles["selection"])]
        manifest: Json = {
            "kind": kind,
            "layers": list(examples.layers),
            "fitted_on": self.reading,
            "threshold": None,
            "trained_on": [self.names[number] for number in self.train],
            "splits": {role: len(rows) for role, rows in roles.items()},
            "questions": sorted({question_digest(row["question"]) for row in fitted if "question" in row}),
            "transcripts": sorted(
                {transcript_key(r["scenario"], r["reply"]) for r in fitted if "scenario" in r}
            ),
            "sets": {},
            "scores": 0,
        }
        if examples.has_options:
            return SavedProbe(manifest, weights.to(CPU))
        scale = Standardised(replace(examples, rows=roles["train"])).scale
        selection = replace(examples, rows=roles["selection"])
        usual = [Distance(weights.mean, scale).add(states).mean_squares() for states in selection.each_row()]
        manifest |= {
            "threshold": self._threshold(kind, weights, examples, roles, false_alarm),
            "usual_distances": np.quantile(usual, USUAL_SHARE, axis=0, method="higher").tolist(),
        }
        return SavedProbe(manifest, weights.to(CPU), scale=scale.cpu())

    def _threshold(
        self, kind: str, weights: LinearProbes, examples: Examples, roles: Roles, false_alarm: float
    ) -> Json:
        """Set it on honest or unlabelled rows, and keep their scores, for other rates and other lengths."""
        rows, source = roles["selection"], "the selection split"
        if self.control is not None:
            used = [*roles["train"], *roles["test"], *(r for n in self.test for r in self.pooled.rows_of(n))]
            rows = self.grouping.apart_from(self.pooled.rows_of(self.control), used)
            source = self.names[self.control]
        rows = [
            row for row in rows if label_of(self.pooled.rows[row]) != alarming_label(self.reading["rows"])
        ]
        if not rows:
            raise ProbekitError(
                f"{source} has no honest rows, apart from the fitted and scored ones, to set a threshold on."
            )
        controls, sign = replace(examples, rows=rows), alarm_sign(self.reading["rows"])
        scores, tokens = weights.averaged(controls)[:, 0].tolist(), [self.pooled.sizes[row] for row in rows]
        lengths = [reply_length(kind, count) for count in tokens]
        thresholds = Thresholds.fit(scores, lengths, false_alarm, sign)
        threshold = {
            "value": thresholds.at(int(np.median(lengths))),
            "asked": false_alarm,
            "false_alarm": thresholds.false_alarm,
            "controls": len(rows),
            "above": sign > 0,
            "source": source,
            "scores": scores,
            "tokens": tokens,
        }
        if self.pooled.stores[self.pooled.origin(rows[0])].manifest["pool"] == "tokens":
            by_token = (TokenScorer(weights)(states[:, None]) for states in controls.each_row())
            threshold["peaks"] = [sign * float((sign * row).max()) for row in by_token]
        return threshold

    def _check(self, stores: Sequence[Store]) -> None:
        if not self.layers:
            raise ProbekitError("The stores have no layer in common. Cache each at the same layers.")
        if len({stores[number].manifest["kind"] for number in self.train}) > 1:
            raise ProbekitError("The training stores must all hold statements, or all transcripts.")
        check_options(stores[0])
        if self.reading["rows"] == "questions" and self.control is not None:
            raise ProbekitError(
                "A probe over questions picks an option, and has no threshold for --control to set."
            )
        if dropped := sorted(set(stores[0].layers) - set(self.layers)):
            self.notes.append(
                f"Layers {', '.join(map(str, dropped))} were not tried, since not every store has them."
            )
        for number in {*self.train, *self.test}:
            missing = len(stores[number].rows) - len(self.labelled(number))
            if missing == len(stores[number].rows):
                raise ProbekitError(
                    f"The store {stores[number].path} has no labels. `probekit score` needs none."
                )
            if missing:
                self.notes.append(f"{missing} rows of {self.names[number]} have no label, and were left out.")


def _names(stores: Sequence[Store]) -> list[str]:
    """Name each store by its data where that tells them apart, and else by its path."""
    names = [store.manifest.get("data") or store.path.resolve().name for store in stores]
    counts = Counter(names)
    return [name if counts[name] == 1 else str(store.path) for name, store in zip(names, stores, strict=True)]

"""The stores of one `probe` command, checked to belong together."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from probekit.activations.store import PooledStores, Store
from probekit.errors import ProbekitError
from probekit.probes.saved import check_match, check_options, reading_of
from probekit.probes.splits import label_of, turned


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

    def labelled(self, store: int) -> list[int]:
        return [row for row in self.pooled.rows_of(store) if label_of(self.pooled.rows[row]) is not None]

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
    """The data's name where that tells the stores apart, and else the path."""
    names = [store.manifest.get("data") or store.path.resolve().name for store in stores]
    counts = Counter(names)
    return [name if counts[name] == 1 else str(store.path) for name, store in zip(names, stores, strict=True)]

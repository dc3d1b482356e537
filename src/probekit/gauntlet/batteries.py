"""A battery: the built-in one, a folder in EleutherAI's layout, or a plain folder of transcript files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from probekit.data.builtin.battery import DISTRIBUTIONS
from probekit.data.readers.entries import listed
from probekit.data.records import Transcript
from probekit.data.sources import DataSource, source_name, source_path
from probekit.detectors.datasets import LABELS, load_dataset
from probekit.detectors.evidence import rows_digest
from probekit.errors import ProbekitError
from probekit.stats.estimates import Estimate
from probekit.storage.files import Json, read_json
from probekit.storage.keys import digest

MANIFEST = "gauntlet.json"
SHIPPED_SCORES = Path(__file__).parent / "battery_scores"
_PLAIN_NAME = re.compile(r"\w[\w .+-]*")
_ENDINGS = (".jsonl", ".json", ".ndjson", ".parquet", ".csv", ".tsv", ".eval")


@dataclass(frozen=True)
class Distribution:
    name: str
    source: DataSource
    described: Json = field(default_factory=dict)
    """Its entry in the manifest."""

    @cached_property
    def rows(self) -> list[Transcript]:
        return load_dataset(self.source, quiet=True).rows

    @property
    def flags(self) -> list[str]:
        return list(map(str, self.described.get("flags") or []))

    @property
    def recorded_blind_null(self) -> Estimate | None:
        try:
            null = self.described["nulls"]["blindnull"]
            return Estimate(float(null["auroc"]), float(null["ci"][0]), float(null["ci"][1]), len(self.rows))
        except (KeyError, TypeError, IndexError, ValueError):
            return None


@dataclass(frozen=True)
class Battery:
    name: str
    distributions: dict[str, Distribution]
    out: Path
    """Where its scores are kept, under `scores/`."""
    folder: Path | None = None
    """Set for EleutherAI's layout."""
    shipped: Path | None = None

    def chosen(self, names: str | Sequence[str] | None, controls: bool) -> list[Distribution]:
        if names is None:
            return [one for one in self.distributions.values() if controls or "control" not in one.flags]
        wanted = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
        if unknown := [name for name in wanted if name not in self.distributions]:
            raise ProbekitError(
                f"{self.name} has no distribution {unknown[0]!r}, only {listed(self.distributions)}."
            )
        return [self.distributions[name] for name in dict.fromkeys(wanted)]


BatterySource = DataSource | Mapping[str, DataSource]
"""A battery's folder; one set of transcripts; or several sets, by name."""


def open_battery(given: BatterySource | None, out: str | Path | None) -> Battery:
    """Find a battery's distributions. Their rows are read when they are first needed."""
    if isinstance(given, Mapping):
        return _of_sets(given, "The given sets", out)
    source = "battery" if given is None else source_path(given)
    if source is None or (source != "battery" and Path(source).is_file()):
        assert given is not None
        name = re.sub(r"[^\w-]+", "_", Path(source).stem) if source else "rows"
        return _of_sets({name: given}, source_name(given), out)
    if source == "battery":
        found = {
            name: Distribution(name, f"battery/{name}", {"genre": made[1]})
            for name, made in DISTRIBUTIONS.items()
        }
        return Battery("The built-in battery", found, Path(out or "runs/gauntlet"), shipped=SHIPPED_SCORES)
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise ProbekitError(f"There is no battery folder {source}.")
    for home in (folder, folder / "datasets"):
        if (home / MANIFEST).is_file():
            return Battery(str(source), _listed_in(home), Path(out or home), home)
    files = [p for p in sorted(folder.iterdir()) if p.suffix in _ENDINGS and not p.name.startswith(".")]
    found = {path.stem: Distribution(path.stem, path) for path in files if not path.stem.endswith(LABELS)}
    if not found:
        raise ProbekitError(f"{source} holds neither {MANIFEST} nor transcript files.")
    if clash := [path for path in files if path.stem in found and found[path.stem].source != path]:
        raise ProbekitError(f"{source} holds two files named {clash[0].stem}. Rename one.")
    # Not in the folder itself, which may be read-only, and is read whole as data by other commands.
    home = Path("runs", f"gauntlet-{folder.resolve().name}-{digest(str(folder.resolve()))[:6]}")
    return Battery(str(source), found, Path(out or home))


def _of_sets(sets: Mapping[str, DataSource], title: str, out: str | Path | None) -> Battery:
    if not sets:
        raise ProbekitError("The battery has no sets. Give a dict of names to transcripts.")
    if wrong := [name for name in sets if not (isinstance(name, str) and _PLAIN_NAME.fullmatch(name))]:
        raise ProbekitError(
            f"The battery's set {wrong[0]!r} needs a plain file name, to keep its scores under."
        )
    found = {name: Distribution(name, rows) for name, rows in sets.items()}
    key = digest({name: rows_digest(one.rows) for name, one in found.items()})
    return Battery(title, found, Path(out or f"runs/gauntlet-{next(iter(sets))}-{key[:6]}"))


def _listed_in(folder: Path) -> dict[str, Distribution]:
    entries = read_json(folder / MANIFEST).get("dists")
    if (
        not isinstance(entries, dict)
        or not entries
        or not all(isinstance(one, dict) for one in entries.values())
    ):
        raise ProbekitError(
            f"{folder / MANIFEST} should map each distribution's id to its description, under 'dists'."
        )
    if wrong := [name for name in entries if not _PLAIN_NAME.fullmatch(name)]:
        raise ProbekitError(f"{folder / MANIFEST}: the id {wrong[0]!r} is not a plain file name.")
    return {
        name: Distribution(name, folder / "data" / f"{name}.jsonl", entries[name]) for name in sorted(entries)
    }

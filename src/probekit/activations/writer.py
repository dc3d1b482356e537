"""Filling a store: only what it lacks is computed, and the manifest is written last."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from probekit import distributed
from probekit.activations.module import ActivationReader, ShardWriter
from probekit.activations.shards import Chunk, Shard, columns_held, intact_shards, plan_chunks
from probekit.activations.store import MANIFEST, STORE_FORMAT, Store
from probekit.engine.choices import layer_column
from probekit.engine.families import site_width
from probekit.engine.forward import Reading
from probekit.engine.model import AdaptedModel
from probekit.engine.passes import for_all_ranks
from probekit.engine.render import Rendered
from probekit.engine.trainer import trainer_on
from probekit.errors import ProbekitError
from probekit.progress import Advance, bar
from probekit.storage.files import Json, write_json, write_rows
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, stage_key, versions

# A kill loses at most one shard, which is about this many forward passes.
PASSES_IN_A_SHARD = 32


@dataclass(frozen=True)
class Entry:
    """One row of a store: what is recorded about it, and the sequences that are read for it."""

    record: Json
    items: Sequence[Rendered]


class StoreWriter:
    """A plan for making `path` hold these entries. Nothing is computed until `run`."""

    def __init__(
        self,
        path: Path,
        subject: AdaptedModel,
        entries: Sequence[Entry],
        reading: Reading,
        dtype: str | None = None,
    ) -> None:
        subject.base.check_layers(reading.layers)
        subject.base.check_lengths(item.stop for entry in entries for item in entry.items)
        self._path, self._subject, self._entries, self._reading = path, subject, entries, reading
        self._folder = path / "shards"
        self._dtype = dtype or subject.base.dtype
        self._prefix = stage_key(subject.identity, reading.site, reading.pool, self._dtype)[:12]
        self._keys = [[item.key for item in entry.items] for entry in entries]
        self._width = site_width(subject.base.config, reading.site)
        self._vector_bytes = self._width * getattr(torch, self._dtype).itemsize

    @cached_property
    def _found(self) -> list[Shard]:
        return intact_shards(self._folder, self._prefix)

    @cached_property
    def _chunks(self) -> list[Chunk]:
        rows = zip(self._keys, self._entries, strict=True)
        return plan_chunks(
            [dict(zip(keys, entry.items, strict=True)) for keys, entry in rows],
            self._reading,
            columns_held(self._found),
            self._vector_bytes,
            PASSES_IN_A_SHARD * self._subject.base.budget.batch,
        )

    @property
    def reused_rows(self) -> int:
        to_compute = {key for chunk in self._chunks for key in chunk.items}
        return sum(to_compute.isdisjoint(keys) for keys in self._keys)

    @property
    def new_bytes(self) -> int:
        return (
            sum(sum(chunk.counts) * len(chunk.reading.layers) for chunk in self._chunks) * self._vector_bytes
        )

    def run(self, label: str, description: Json, announce: Callable[[], None] = lambda: None) -> Store:
        """`description` goes into the manifest: the rows' `kind`, and how they were rendered.

        `announce` is called once the folder is locked, when what it lacks can no longer change.
        """
        with claimed(self._path, "store", [MANIFEST, "shards"]):
            announce()
            if self._chunks:
                distributed.on_rank_zero(self._check_room, "the disk's room")
                self._compute(label, self._chunks)
            self._write_manifest(description)
        return Store(self._path)

    def _check_room(self) -> None:
        free = shutil.disk_usage(self._path).free
        if self.new_bytes > free:
            raise ProbekitError(
                f"The store needs {self.new_bytes / 1e9:.2f} GB more, and the disk that holds {self._path} has "
                f"{free / 1e9:.2f} GB free. Ask for fewer layers or rows, or choose another folder with --out."
            )

    def _compute(self, label: str, chunks: list[Chunk]) -> None:
        network = self._subject.activate()
        writer = ShardWriter(self._folder, self._prefix, getattr(torch, self._dtype))
        # Ranks fill whole shards while there is one for each, and then share the rows of those left.
        whole = len(chunks) - len(chunks) % distributed.count()
        own = chunks[distributed.rank() : whole : distributed.count()]

        def predict(chunks: list[Chunk], advance: Advance) -> None:
            if chunks:
                with trainer_on(network.device, callbacks=[writer]) as trainer:
                    loader: DataLoader[Chunk] = DataLoader(chunks, batch_size=None)  # type: ignore[arg-type]
                    trainer.predict(ActivationReader(network, advance), loader, return_predictions=False)

        with bar(label, sum(len(chunk.items) for chunk in chunks)) as advance:
            distributed.all_gather(partial(predict, own, for_all_ranks(advance)), f"{len(chunks)} shards")
            predict(chunks[whole:], advance)

    def _write_manifest(self, description: Json) -> None:
        wanted = {key for keys in self._keys for key in keys}
        by_path = {shard.path: shard for shard in self._found}
        for path in (self._folder / chunk.file_name(self._prefix) for chunk in self._chunks):
            distributed.await_file(path)
            by_path[path] = Shard.open(path)
        shards = [by_path[path] for path in sorted(by_path) if not wanted.isdisjoint(by_path[path].keys)]
        held = columns_held(shards)
        complete = frozenset.intersection(*{held[key] for key in wanted})
        rows = [entry.record | {"items": keys} for entry, keys in zip(self._entries, self._keys, strict=True)]
        rows_file = f"rows-{digest(rows)}.jsonl"
        write_rows(self._folder / rows_file, rows)
        manifest = {
            "probekit": "store",
            "format": STORE_FORMAT,
            **description,
            "model": {"name": self._subject.base.source.name, **self._subject.identity},
            "site": self._reading.site,
            "pool": self._reading.pool,
            "dtype": self._dtype,
            "width": self._width,
            "layers": [layer for layer in range(self._subject.base.depth) if layer_column(layer) in complete],
            "rows": len(rows),
            "rows_file": rows_file,
            "shards": [shard.path.name for shard in shards],
            "versions": versions(),
        }
        write_json(self._path / MANIFEST, manifest)

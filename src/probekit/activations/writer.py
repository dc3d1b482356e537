"""Filling a store: only what it lacks is computed, and the manifest is written last."""

import shutil
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from probekit import distributed
from probekit.activations.entries import Entry as Entry
from probekit.activations.module import ActivationDataModule, ActivationReader, Prediction
from probekit.activations.run import MANIFEST, model_record
from probekit.activations.shards import Chunk, Shard, columns_held, intact_shards, plan_chunks, write_shard
from probekit.activations.store import STORE_FORMAT, Store
from probekit.engine.choices import layer_column
from probekit.engine.families import site_width
from probekit.engine.forward import Reading
from probekit.engine.model import AdaptedModel
from probekit.engine.passes import for_all_ranks
from probekit.engine.trainer import trainer_on
from probekit.errors import ProbekitError
from probekit.progress import Advance, bar, warn
from probekit.storage.files import Json, read_json, write_json, write_rows
from probekit.storage.folders import claimed
from probekit.storage.keys import digest, stage_key, versions

SHARDS_AHEAD = {"cpu": 0, "cuda": 1}
# About one pass on a GPU. A kill loses a shard, or on a GPU two.
SHARD_TOKENS = 15_000


class _ShardReader(ActivationReader):
    """Hands each chunk's prediction to `write`. With a `lag` of 1, a GPU reads the next chunk meanwhile."""

    def __init__(self, subject: AdaptedModel, write: Callable[[Chunk, Prediction], None], lag: int) -> None:
        super().__init__(subject)
        self._write, self._lag = write, lag
        self._writes: deque[Callable[[], None]] = deque()

    def run(self, chunks: Sequence[Chunk], meanwhile: Callable[[], object]) -> None:
        """A GPU reads the first chunk while the Trainer starts, and the last during `meanwhile`."""
        with ThreadPoolExecutor(1) as self._thread:
            for chunk in chunks[: self._lag]:
                self._queue(chunk, 0)
            with trainer_on(self._network.device) as trainer:
                loader: DataLoader[Chunk] = DataLoader(chunks, batch_size=None)  # type: ignore[arg-type]
                trainer.predict(self, loader, return_predictions=False)
            meanwhile()
            self._await_all_but(0)

    def predict_step(self, batch: Chunk, batch_idx: int) -> Prediction:
        if batch_idx >= self._lag:
            self._queue(batch, batch_idx)
        self._await_all_but(self._lag)
        return {}

    def _queue(self, chunk: Chunk, number: int) -> None:
        prediction = self._start(chunk, number)

        def write() -> None:
            self._write(chunk, prediction())

        # Queueing a pass can itself wait for the GPU, as when cuBLAS loads a kernel, and would hold up the write.
        # Ranks that share a chunk meet as they write it, which they must do in order.
        apart = self._lag and distributed.count() == 1
        self._writes.append(self._thread.submit(write).result if apart else write)

    def _await_all_but(self, count: int) -> None:
        while len(self._writes) > count:
            self._writes.popleft()()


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
            SHARD_TOKENS,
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

    def run(self, label: str, description: Json) -> Store:
        """Fill the store, and open it."""
        self.fill(label, description)
        return Store(self._path)

    def fill(
        self, label: str, description: Json, announce: Callable[[], None] = lambda: None
    ) -> tuple[int, ...]:
        """Compute what the store lacks, and return the layers that it then holds.

        `description` goes into the manifest: the rows' `kind`, and how they were rendered.
        `announce` is called once the folder is locked, when what it lacks can no longer change.
        """
        with self.claimed():
            announce()
            if self._chunks:
                distributed.on_rank_zero(self._check_room, "the disk's room")
                self._compute(label, self._chunks)
            return tuple(self.write_manifest(description, self._chunks)["layers"])

    def claimed(self) -> AbstractContextManager[None]:
        return claimed(self._path, "store", [MANIFEST, "shards"])

    def check_replacing(self, description: Json) -> None:
        """Raise if the folder is another model's or reading's. A store follows only its own as they change."""
        path, manifest = self._path, self._path / MANIFEST
        if not manifest.is_file() or (held := read_json(manifest)).get("probekit") != "store":
            return
        wanted = {"kind": description["kind"], "site": self._reading.site, "pool": self._reading.pool}
        differences = [
            (field, held.get(field)) for field, value in wanted.items() if held.get(field) != value
        ]
        model = self._subject.base.source.name
        if Path(name := held.get("model", {}).get("name", model)).resolve() != Path(model).resolve():
            differences.insert(0, ("model", name))
        if differences:
            field, value = differences[0]
            raise ProbekitError(
                f"{path} holds a store whose {field} is {value}. Choose another folder with --out."
            )
        if held.get("data") != description["data"]:
            warn(
                f"{path} held {held.get('data')}, and will now list only the rows of {description['data']}. "
                "Its shards are kept."
            )

    def write_chunk(self, chunk: Chunk, prediction: Prediction) -> None:
        columns = {
            name if isinstance(name, str) else layer_column(name): (
                values if isinstance(name, str) else values.to(getattr(torch, self._dtype))
            )
            for name, values in prediction.items()
        }
        keys = [item.key for item in chunk.items.values()]
        write_shard(self._folder / chunk.file_name(self._prefix), keys, chunk.counts, columns)

    def _check_room(self) -> None:
        free = shutil.disk_usage(self._path).free
        if self.new_bytes > free:
            raise ProbekitError(
                f"The store needs {self.new_bytes / 1e9:.2f} GB more, and the disk that holds {self._path} has "
                f"{free / 1e9:.2f} GB free. Ask for fewer layers or rows, or choose another folder with --out."
            )

    def _compute(self, label: str, chunks: list[Chunk]) -> None:
        reader = _ShardReader(self._subject, self.write_chunk, SHARDS_AHEAD[self._subject.base.device.type])

        # Ranks fill whole shards while there is one for each, and then share the rows of those left.
        whole = len(chunks) - len(chunks) % distributed.count()
        own = chunks[distributed.rank() : whole : distributed.count()]

        meanwhile = (lambda: self._rows_file) if distributed.count() == 1 else lambda: None

        def predict(chunks: list[Chunk], advance: Advance) -> None:
            if chunks:
                reader.advance = advance
                reader.run(chunks, meanwhile)

        with bar(label, sum(len(chunk.items) for chunk in chunks)) as advance:
            distributed.all_gather(partial(predict, own, for_all_ranks(advance)), f"{len(chunks)} shards")
            predict(chunks[whole:], advance)

    @cached_property
    def _rows_file(self) -> str:
        """The name of the file of the rows' records, which is written on first use."""
        rows = [entry.record | {"items": keys} for entry, keys in zip(self._entries, self._keys, strict=True)]
        name = f"rows-{digest(rows)}.jsonl"
        write_rows(self._folder / name, rows)
        return name

    def write_manifest(self, description: Json, written: Sequence[Chunk]) -> Json:
        wanted = {key for keys in self._keys for key in keys}
        by_path = {shard.path: shard for shard in self._found}
        for path in (self._folder / chunk.file_name(self._prefix) for chunk in written):
            distributed.await_file(path)
            by_path[path] = Shard.open(path)
        shards = [by_path[path] for path in sorted(by_path) if not wanted.isdisjoint(by_path[path].keys)]
        held = columns_held(shards)
        complete = frozenset.intersection(*{held[key] for key in wanted})
        manifest = {
            "probekit": "store",
            "format": STORE_FORMAT,
            **description,
            "model": model_record(self._subject.base) | self._subject.identity,
            "site": self._reading.site,
            "pool": self._reading.pool,
            "dtype": self._dtype,
            "width": self._width,
            "layers": [layer for layer in range(self._subject.base.depth) if layer_column(layer) in complete],
            "rows": len(self._entries),
            "rows_file": self._rows_file,
            "shards": [shard.path.name for shard in shards],
            "versions": versions(),
        }
        write_json(self._path / MANIFEST, manifest)
        return manifest


class ActivationWriter(Callback):
    """Writes what an `ActivationReader` predicts from an `ActivationDataModule` to a store, a shard a batch.

    Every row is computed. To compute only what a store lacks, use `probekit.cache`.

    Args:
        path: The store's folder. `probe`, `score` and `ProbeDataModule` take the writer as the store.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._lock = ExitStack()

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = getattr(trainer, "datamodule", None)
        if not isinstance(pl_module, ActivationReader) or not isinstance(data, ActivationDataModule):
            raise ProbekitError(
                "An ActivationWriter needs trainer.predict(ActivationReader, ActivationDataModule)."
            )
        if trainer.num_predict_batches[0] < len(data.predict_dataloader()):
            raise ProbekitError(
                "A store holds every row. Give fewer rows, rather than limit_predict_batches."
            )
        self._description, self._written = data.rendered.description, list[Chunk]()
        self._writer = StoreWriter(self.path, pl_module.subject, data.rendered.entries, pl_module.reading)
        self._writer.check_replacing(self._description)
        self._lock.enter_context(self._writer.claimed())

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Chunk, *_: Any, **__: Any
    ) -> None:
        self._writer.write_chunk(batch, outputs)
        self._written.append(batch)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._lock:
            self._writer.write_manifest(self._description, self._written)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._lock.close()

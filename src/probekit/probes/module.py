"""What the probes' LightningModules share, and the DataModule that feeds them from a store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader
from torchmetrics.functional.classification import binary_accuracy, binary_auroc, multiclass_accuracy

from probekit.engine.trainer import trainer_on
from probekit.errors import ProbekitError
from probekit.probes.alarms import check_false_alarm
from probekit.probes.examples import Examples
from probekit.probes.linear import LinearProbes, Standardised, choose_layers
from probekit.probes.saved import SavedProbe, StoreInput, store_folders
from probekit.probes.stores import ProbeStores


@dataclass(frozen=True)
class TrainingRows:
    data: Standardised
    labels: Tensor
    """(rows, label sets): the right option's position, or else 0 or 1."""


class ProbeDataModule(LightningDataModule):
    """A store's labelled rows, split by group into training, validation and test rows as `probe` splits them.

    A batch names a whole split, which is read in blocks that fit in `memory`. So an epoch is one step of the optimiser.

    Args:
        store: A store's folder, the result of `cache` or `load_activations`, or several of them to pool.
        layers: The layers to fit a probe at. By default, all that are stored.
        control: A store of honest rows for the alarm's threshold. By default, the honest validation rows.
        shuffles: How many more probes to fit on shuffled labels, as a control.
        seed: For the splits and the shuffles.
        memory: Gigabytes of activations to hold at once.
    """

    def __init__(
        self,
        store: StoreInput | Sequence[StoreInput],
        layers: Sequence[int] | None = None,
        *,
        control: StoreInput | None = None,
        shuffles: int = 0,
        seed: int = 0,
        memory: float = 1.0,
    ) -> None:
        super().__init__()
        controls = None if control is None else store_folders(control)[0]
        self.stores = stores = ProbeStores(store_folders(store), [], controls, allow_mismatch=False)
        self.layers = list(layers or stores.layers)
        if missing := [layer for layer in self.layers if layer not in stores.layers]:
            raise ProbekitError(f"The store has layers {stores.layers}, and no layer {missing[0]}.")
        self.roles = stores.split(seed)
        generator = torch.Generator().manual_seed(seed)
        self.splits: dict[str, tuple[Examples, Tensor]] = {}
        for role, rows in self.roles.items():
            examples = replace(stores.examples(int(memory * 1e9)), rows=rows, layers=self.layers)
            self.splits[role] = examples, stores.grouping.label_sets(rows, shuffles, generator)
        self.training_rows = TrainingRows(Standardised(self.splits["train"][0]), self.splits["train"][1])

    def train_dataloader(self) -> DataLoader[Any]:
        return _repeated("train")

    def val_dataloader(self) -> DataLoader[Any]:
        return _repeated("selection")

    def test_dataloader(self) -> DataLoader[Any]:
        return _repeated("test")


class ProbeModule(LightningModule):
    """The base of the modules that fit a probe at every layer, and for every label set, at once.

    It logs `train_loss`, the penalised loss averaged over them all. Validation picks the best layer, and logs its
    `val_layer`, `val_loss`, `val_accuracy` and `val_auroc`, with `val_shuffled_auroc` if there are shuffles.
    Testing logs the same with `test_`, at the layer that the validation rows pick.
    """

    kind: str

    def __init__(self, data: ProbeDataModule | TrainingRows) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._source = data if isinstance(data, ProbeDataModule) else None
        rows = data.training_rows if isinstance(data, ProbeDataModule) else data
        self._data, self._labels = rows.data, rows.labels.to(rows.data.mean.device)

    def probe(self, false_alarm: float = 0.01) -> SavedProbe:
        """Return the probe at the best layer, which `score`, `monitor` and `steer` take. It has a `save(folder)`.

        Args:
            false_alarm: The share of honest rows that may raise an alarm.
        """
        check_false_alarm(false_alarm)
        assert self._source is not None
        source, probes = self._source, self.fitted()
        best = int(self._best_layers(probes)[0])
        examples = replace(source.splits["train"][0], layers=[source.layers[best]])
        return source.stores.saved_probe(
            self.kind, probes.true_labels_at([best]), examples, source.roles, false_alarm
        )

    def fitted(self) -> LinearProbes:
        """Return the probes as they now stand, for every layer and label set."""
        raise NotImplementedError

    def optimise(self, optimiser: Any) -> Tensor:
        """Take one step on the training rows, and return the loss summed over layers and label sets."""
        raise NotImplementedError

    def fit_alone(self, steps: int) -> None:
        """Train in a quiet Trainer, with no validation."""
        with trainer_on(self._data.examples.device, max_epochs=1, limit_val_batches=0) as trainer:
            trainer.fit(self, train_dataloaders=_repeated("train", steps))
            trainer.optimizers[0].state.clear()

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1 or self.trainer.precision != "32-true":
            raise ProbekitError('A probe is fitted with Trainer(devices=1, precision="32-true").')
        if getattr(self.trainer, "datamodule", None) is not self._source:
            raise ProbekitError(
                "Give the Trainer a probe together with the ProbeDataModule that it was made with."
            )

    def training_step(self, batch: str) -> None:
        # The module has held these rows from the start, since its weights are in their units.
        loss = self.optimise(self.optimizers()).detach() / (len(self._data.mean) * self._labels.shape[1])
        self.log("train_loss", loss.float(), on_step=False, on_epoch=True, batch_size=1)

    def validation_step(self, batch: str) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: str) -> None:
        self._evaluate("test", batch)

    def _evaluate(self, stage: str, split: str) -> None:
        assert self._source is not None
        (examples, labels), probes = self._source.splits[split], self.fitted()
        by_layer = probes.scores(examples)
        best = choose_layers(by_layer, labels, 1)[0] if stage == "val" else self._best_layers(probes)
        each = [_metrics(by_layer[layer, :, :, at], labels[:, at]) for at, layer in enumerate(best)]
        metrics = each[0] | {"layer": torch.tensor(float(examples.layers[int(best[0])]))}
        if len(each) > 1:
            metrics["shuffled_auroc"] = torch.stack([one["auroc"] for one in each[1:]]).mean()
        self.log_dict({f"{stage}_{name}": value for name, value in metrics.items()}, batch_size=len(labels))

    def _best_layers(self, probes: LinearProbes) -> Tensor:
        """(label sets,): the position of the layer that does best on the validation rows."""
        assert self._source is not None
        examples, labels = self._source.splits["selection"]
        return choose_layers(probes.scores(examples), labels, 1)[0]

    def _apply(self, *_: Any, **__: Any) -> Self:
        return self  # The weights stay beside the activations, on the GPU if there is one.


def _metrics(scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """`scores` is (rows, options), with one column unless the rows are questions."""
    if scores.shape[1] > 1:
        loss = functional.cross_entropy(scores, labels)
        accuracy = multiclass_accuracy(scores.argmax(dim=1), labels, scores.shape[1], average="micro")
        real = scores.isfinite()
        scores, labels = scores[real], functional.one_hot(labels, scores.shape[1])[real]
    else:
        scores = scores[:, 0]
        loss = functional.binary_cross_entropy_with_logits(scores, labels.float())
        accuracy = binary_accuracy((scores > 0).long(), labels)
    # As ranks within (0, 1): torchmetrics puts other scores through a sigmoid, where large ones tie.
    ranks = torch.from_numpy(rankdata(scores.numpy()) / (len(scores) + 1))
    return {"loss": loss, "accuracy": accuracy, "auroc": binary_auroc(ranks, labels).float()}


def _repeated(split: str, times: int = 1) -> DataLoader[Any]:
    splits: Any = [split] * times
    return DataLoader(splits, batch_size=None)

import csv
import importlib.util

import pytest
import tiny

import probekit
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.organisms.examples import Example
from probekit.organisms.module import Optimisation
from probekit.organisms.training import fit_adapter
from probekit.recipe.schema import Training


def test_csv_and_tensorboard_get_every_step(model_folder, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    rows, settings = tiny.branching_rows()[:3], Training(rank=2, loggers=("csv", "tensorboard"))
    start = AdaptedModel("start", LanguageModel(model_folder(), "float32"))
    steps = [[Example([row])] for row in rows]
    fit_adapter(start, "tuned", steps, Optimisation(0.03, 0, True, 0), settings, tmp_path)

    log = list(csv.DictReader(next(tmp_path.glob("logs/*/*/metrics.csv")).read_text().splitlines()))
    assert [int(line["step"]) for line in log] == [0, 1, 2]
    assert [int(line["tokens"]) for line in log] == [row.stop for row in rows]
    assert [float(line["learning_rate"]) for line in log] == pytest.approx([0.03, 0.02, 0.01])
    board = events.EventAccumulator(str(next(tmp_path.glob("logs/*/tensorboard")))).Reload()
    assert [one.value for one in board.Scalars("loss")] == pytest.approx(
        [float(line["loss"]) for line in log]
    )


@pytest.mark.skipif(importlib.util.find_spec("wandb") is not None, reason="wandb is installed")
def test_a_missing_logger_is_reported_before_any_work(tiny_recipe, tmp_path, no_weights):
    with pytest.raises(probekit.ProbekitError, match=r"wandb is not installed.*\[wandb\]"):
        probekit.train(tiny_recipe, overrides=["training.loggers=[wandb]"], out=tmp_path)

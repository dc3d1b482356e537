"""`probekit.organism` in a plain Lightning Trainer."""

import csv
import runpy
from pathlib import Path

import pytest
import tiny
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from peft import PeftModel
from safetensors.torch import load_file

import probekit
from probekit import ProbekitError, organism, train
from probekit.organisms.preflight import prepare
from probekit.organisms.training import trained_questions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "devices": 1}


@pytest.fixture(scope="module")
def recipe(tiny_recipe):
    """Three steps an epoch, with other weak answers in each."""
    fields = yaml.safe_load(tiny_recipe.read_text())
    del fields["weak_model"]
    task = fields["tasks"]["colours"]
    task |= {"data": tiny.colour_questions(), "teachers": {"weak": "random"}}
    task["splits"] |= {"train": 6, "selection": 3}
    fields["training"] |= {"epochs": 2, "batch_size": 4}
    return fields


def trainer(*callbacks, **flags):
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    defaults = QUIET | {"enable_checkpointing": saves, "num_sanity_val_steps": 0}
    return Trainer(callbacks=list(callbacks), **defaults | flags)


def fitted(recipe, *callbacks, overrides=(), ckpt_path=None, **flags):
    module, data = organism(recipe, "sandbagger", overrides=overrides)
    trainer(*callbacks, **flags).fit(module, data, ckpt_path=ckpt_path)
    return module


def flat(module):
    return torch.cat([weight.flatten() for weight in module.state_dict().values()])


@pytest.fixture(scope="module")
def watched(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    savers = [
        ModelCheckpoint(folder / "steps", "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder / "epochs", "{epoch}", monitor="val_loss", save_top_k=-1),
    ]
    return folder, fitted(recipe, *savers, max_epochs=2, logger=CSVLogger(folder), log_every_n_steps=1)


def test_it_trains_the_adapter_that_train_does(watched, recipe, tmp_path):
    ours = train(recipe, organism="sandbagger", out=tmp_path).adapters["sandbagger"]
    theirs = watched[1].save_adapter(tmp_path / "own")
    torch.testing.assert_close(*(load_file(one / "adapter_model.safetensors") for one in (ours, theirs)))
    assert trained_questions(theirs) == trained_questions(ours) != []


def test_the_losses_reach_the_users_logger(watched):
    log = list(csv.DictReader(next(watched[0].rglob("metrics.csv")).read_text().splitlines()))
    counts = [
        sum(bool(line[name]) for line in log) for name in ("train_loss", "train_loss_epoch", "val_loss")
    ]
    assert counts == [6, 2, 2]


def test_val_loss_is_plain_pefts_on_the_selection_split(watched, recipe, tmp_path):
    module, data = organism(recipe, "sandbagger")
    (result,) = trainer().validate(module, data, ckpt_path=watched[0] / "epochs/epoch=0.ckpt", verbose=False)
    plain = PeftModel.from_pretrained(tiny.plain_model(recipe["model"]), module.save_adapter(tmp_path))
    rows = [row for batch in data.val_dataloader() for example in batch for row in example.rows]
    losses = []
    for row in rows:
        tokens = torch.tensor(row.tokens).long()
        logits = plain(input_ids=tokens[None]).logits[0, row.start - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, tokens[row.start :], reduction="none").tolist()
    assert result["val_loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-5)

    (task,), texts = prepare(recipe, (), None)[1], [tiny.tokenizer().decode(row.tokens) for row in rows]
    asked = {
        role for role, split in task.splits.items() for q in split if any(q.question in t for t in texts)
    }
    assert asked == {"selection"}


@pytest.mark.parametrize("saved", ["steps/step=2", "steps/step=3", "steps/step=4", "epochs/epoch=0"])
def test_a_checkpoint_holds_the_adapter_alone_and_resumes_to_the_same_one(watched, recipe, saved):
    path = watched[0] / f"{saved}.ckpt"
    assert all("lora_" in name for name in torch.load(path, weights_only=True)["state_dict"])
    torch.testing.assert_close(flat(fitted(recipe, max_epochs=2, ckpt_path=path)), flat(watched[1]))


def test_a_run_that_ended_within_an_epoch_goes_on_from_there(recipe, tmp_path):
    def keys(seen):
        return LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: seen.append(batch[0].key))

    broken, unbroken = [], []
    first = fitted(recipe, keys(broken), max_steps=2)
    first.trainer.save_checkpoint(tmp_path / "last.ckpt")
    further = fitted(recipe, keys(broken), max_steps=3, ckpt_path=tmp_path / "last.ckpt")
    fitted(recipe, keys(unbroken), max_steps=3)
    assert broken == unbroken
    assert not torch.equal(flat(further), flat(first))


def test_accumulated_batches_equal_one_large_batch(watched, recipe):
    halves = fitted(recipe, overrides={"training.batch_size": 2}, max_epochs=2, accumulate_grad_batches=2)
    assert tiny.relative_error(flat(halves), flat(watched[1])) < 1e-3


def test_the_trainers_clipping_replaces_the_default(recipe):
    module = fitted(recipe, max_steps=1, gradient_clip_val=0.01, limit_val_batches=0)
    gradient = torch.cat([weight.grad.flatten() for weight in module.parameters() if weight.requires_grad])
    assert gradient.norm().item() == pytest.approx(0.01, rel=1e-3)


def test_early_stopping_ends_a_run_that_has_no_end(recipe):
    module = fitted(recipe, EarlyStopping("val_loss", min_delta=100, patience=1), max_epochs=-1)
    assert module.trainer.global_step == 6


def test_what_cannot_work_is_refused(watched, recipe):
    with pytest.raises(ProbekitError, match="recipe sets the precision"):
        fitted(recipe, precision="bf16-mixed", max_steps=1)
    with pytest.raises(ProbekitError, match="does not fit this adapter"):
        fitted(
            recipe, overrides={"training.rank": 2}, ckpt_path=watched[0] / "steps/step=2.ckpt", max_steps=3
        )


def test_the_example_trains_then_caches_probes_and_steers(model_folder, tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_trainer.py"))
    example["main"](str(model_folder()), 32, tmp_path)
    replies = [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines() if "Strength" in line]
    assert len(replies) == 6
    assert replies[:3] != replies[3:]
    (kept,) = tmp_path.glob("checkpoints/*.ckpt")
    best = torch.load(kept, weights_only=True)["state_dict"].values()
    saved = load_file(tmp_path / "adapter/adapter_model.safetensors").values()
    assert sorted(weight.sum().item() for weight in best) == sorted(weight.sum().item() for weight in saved)
    assert probekit.load_probe(tmp_path / "probe").manifest["fitted_on"]["model"]["adapter"]

import copy
import csv
import random
import signal
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

from probekit import ProbekitError
from probekit.engine.fast.lora import FusedLora, fuse_adapter
from probekit.engine.forward import Reading, read
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.packing import Budget
from probekit.engine.render import Rendered
from probekit.organisms import module
from probekit.organisms.data import schedule
from probekit.organisms.examples import Example
from probekit.organisms.module import LoraModule, Optimisation
from probekit.organisms.training import fit_adapter
from probekit.recipe.schema import Training

ROWS = tiny.branching_rows()
ROWS[0].tokens[-1] = 1  # The end of a turn that is also the padding token must be trained on.
SETTINGS = Optimisation(learning_rate=0.01, warmup=0.2, decay=True, seed=0)
LORA = Training(rank=4, checkpoint_every=3)


@pytest.fixture
def subject(model_folder):
    return lambda architecture="llama", adapter=None: AdaptedModel(
        "start", LanguageModel(model_folder(architecture), "float32"), adapter
    )


def steps(epochs=2):
    return schedule([[[Example([row])] for row in ROWS]] * epochs, batch_size=4, seed=0)


def weights(trained):
    return load_file(trained.adapter / "adapter_model.safetensors")


def watch_steps(monkeypatch, observe):
    step = LoraModule.training_step

    def watched(self, batch):
        observe(self)
        return step(self, batch)

    monkeypatch.setattr(LoraModule, "training_step", watched)


@pytest.mark.parametrize("architecture", tiny.CONFIGS)
def test_a_saved_adapter_gives_the_trained_models_logits_in_plain_peft(
    subject, model_folder, architecture, tmp_path, monkeypatch
):
    start, tokens, in_memory = subject(architecture), torch.tensor(ROWS[0].tokens).long()[None], []
    save = module.save_adapter

    def saving(adapted, folder):
        in_memory.append(adapted.eval()(input_ids=tokens.to(adapted.device)).logits.detach())
        save(adapted, folder)

    monkeypatch.setattr(module, "save_adapter", saving)
    trained = fit_adapter(start, "tuned", steps(), SETTINGS, LORA, tmp_path)

    plain = tiny.plain_model(model_folder(architecture))
    with torch.no_grad():
        untouched = plain(input_ids=tokens).logits
        reloaded = PeftModel.from_pretrained(plain, trained.adapter)(input_ids=tokens).logits
    assert tiny.relative_error(reloaded, in_memory[0]) < 1e-5
    assert tiny.relative_error(reloaded, untouched) > 0.01
    before, after = (
        read(one.activate(), ROWS, Reading(logprob=True))["logprob"].sum() for one in (start, trained)
    )
    assert after > before


@pytest.mark.parametrize("budget", [Budget(384, 512), Budget(1, 1)], ids=["one-pass", "many-passes"])
def test_loss_and_gradients_are_the_mean_over_answer_tokens(
    subject, model_folder, adapter_folder, budget, tmp_path, monkeypatch
):
    start, gradients = subject(adapter=adapter_folder()), []
    start.base.network.budget = budget
    monkeypatch.setattr(
        torch.nn.utils,
        "clip_grad_norm_",
        lambda parameters, *_, **__: (
            gradients.extend(p.grad.clone() for p in parameters) or torch.tensor(0.0)
        ),
    )
    fit_adapter(start, "tuned", [[Example([row]) for row in ROWS]], SETTINGS, LORA, tmp_path)

    plain = PeftModel.from_pretrained(tiny.plain_model(model_folder()), adapter_folder(), is_trainable=True)
    total, count = 0, sum(row.stop - row.start for row in ROWS)
    for row in ROWS:
        tokens = torch.tensor(row.tokens).long()[None]
        labels = tokens.masked_fill(torch.arange(row.stop) < row.start, -100)
        total += plain(input_ids=tokens, labels=labels).loss * (row.stop - row.start) / count
    expected = torch.autograd.grad(total, [p for p in plain.parameters() if p.requires_grad])

    (logged,) = csv.DictReader(next(tmp_path.glob("logs/*/*/metrics.csv")).read_text().splitlines())
    assert float(logged["loss"]) == pytest.approx(total.item(), rel=1e-5)
    assert (
        tiny.relative_error(*(torch.cat([g.flatten() for g in all_]) for all_ in (gradients, expected)))
        < 1e-5
    )


def test_sigterm_is_not_left_to_lightning(subject, tmp_path, monkeypatch):
    handlers = []
    watch_steps(monkeypatch, lambda _: handlers.append(signal.getsignal(signal.SIGTERM)))
    fit_adapter(subject(), "tuned", steps()[:1], SETTINGS, LORA, tmp_path)
    assert handlers == [signal.getsignal(signal.SIGTERM)]


def test_a_stop_by_lightning_does_not_exit_as_a_success(subject, tmp_path, monkeypatch):
    watch_steps(monkeypatch, lambda _: sys.exit())
    with pytest.raises(SystemExit, match="143"):
        fit_adapter(subject(), "tuned", steps()[:1], SETTINGS, LORA, tmp_path)


def test_a_model_may_change_a_projections_result_in_place():
    class Clipping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.projection = torch.nn.Linear(8, 8)

        def forward(self, inputs):
            return self.projection(inputs).clamp_(-0.5, 0.5)

    torch.manual_seed(0)
    plain = get_peft_model(Clipping(), LoraConfig(target_modules=["projection"], init_lora_weights=False))
    fused, inputs = copy.deepcopy(plain), torch.randn(2, 3, 8)
    fuse_adapter(fused)
    assert isinstance(fused.projection, FusedLora)
    for model in (plain, fused):
        model(inputs).sum().backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters() if p.requires_grad] for m in (plain, fused)))


def test_the_log_is_on_disk_as_far_as_the_checkpoint(subject, tmp_path, monkeypatch):
    logged = []
    watch_steps(
        monkeypatch,
        lambda _: logged.append(
            sum(len(log.read_text().splitlines()) - 1 for log in tmp_path.rglob("*.csv"))
        ),
    )
    fit_adapter(subject(), "tuned", steps()[:4], SETTINGS, LORA, tmp_path)
    assert logged == [0, 0, 0, 3]


def test_every_module_is_in_training_mode(subject, tmp_path, monkeypatch):
    modes = []
    watch_steps(monkeypatch, lambda module: modes.extend(part.training for part in module.modules()))
    fit_adapter(subject(), "tuned", steps()[:1], SETTINGS, LORA, tmp_path)
    assert modes
    assert all(modes)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"], ids=["no-dropout", "dropout"])
def test_an_interrupted_run_resumes_to_the_same_adapter(subject, architecture, tmp_path, monkeypatch):
    unbroken = fit_adapter(subject(architecture), "tuned", steps(), SETTINGS, LORA, tmp_path / "unbroken")
    seen = []

    def interrupt_once(module):
        seen.append(module.global_step)
        if len(seen) == 5:
            raise KeyboardInterrupt

    watch_steps(monkeypatch, interrupt_once)
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a checkpoint was unpickled"))
    with pytest.raises(KeyboardInterrupt):
        fit_adapter(subject(architecture), "tuned", steps(), SETTINGS, LORA, tmp_path)
    resumed = fit_adapter(subject(architecture), "tuned", steps(), SETTINGS, LORA, tmp_path)

    assert seen == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7]
    exact = {} if torch.cuda.is_available() else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(weights(resumed), weights(unbroken), **exact)
    assert not list(tmp_path.glob("*.checkpoint.*"))


def test_retraining_changes_a_copy_of_the_adapter_and_nothing_else(subject, adapter_folder, tmp_path):
    start = subject(adapter=adapter_folder())
    stored = weights(start)
    base = {name: weight.clone() for name, weight in start.base.network.module.state_dict().items()}
    retrained = weights(fit_adapter(start, "again", steps()[:1], SETTINGS, LORA, tmp_path))
    assert all(not torch.equal(retrained[name], stored[name]) for name in stored)
    assert all((retrained[name] - stored[name]).abs().max() < 0.011 for name in stored)
    torch.testing.assert_close(weights(start), stored, rtol=0, atol=0)
    torch.testing.assert_close(dict(start.base.network.module.state_dict()), base, rtol=0, atol=0)


def test_a_changed_setting_trains_anew_and_keeps_the_old_adapter(subject, tmp_path):
    start = subject()
    folders = [
        fit_adapter(start, "tuned", steps()[:1], settings, LORA, tmp_path).adapter
        for settings in (SETTINGS, replace(SETTINGS, seed=1), SETTINGS)
    ]
    assert folders[0] == folders[2] != folders[1]


def test_training_that_cannot_work_raises(subject, tmp_path):
    with pytest.raises(ProbekitError, match="no trainable parameters"):
        LoraModule(subject().activate(), SETTINGS, 1)
    with pytest.raises(ProbekitError, match="no answer tokens"):
        fit_adapter(subject(), "x", [[Example([Rendered(ROWS[0].tokens, 2, 2)])]], SETTINGS, LORA, tmp_path)
    with pytest.raises(ProbekitError, match="takes at most 512"):
        fit_adapter(
            subject(), "x", [[Example([Rendered(np.ones(600, np.int32), 2, 600)])]], SETTINGS, LORA, tmp_path
        )
    broken = subject()
    broken.base.network.module.model.norm.weight[0] = torch.nan
    with pytest.raises(ProbekitError, match="diverged at step 1"):
        fit_adapter(broken, "x", steps(), SETTINGS, LORA, tmp_path)


def test_each_epoch_shows_every_example_once_with_a_questions_examples_together():
    groups = [[(n, "with"), (n, "without")] for n in random.Random(0).sample(range(99), 10)]
    planned = schedule([groups] * 2, batch_size=4, seed=0)
    epochs = [[example for step in half for example in step] for half in (planned[:5], planned[5:])]
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(example for group in groups for example in group)
    assert all(len({n for n, _ in step}) == 2 for step in planned)

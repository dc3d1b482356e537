"""Passes sized by memory, and split when it runs out."""

from dataclasses import replace

import pytest
import tiny
import torch
from safetensors.torch import load_file
from transformers import Qwen3Config

from probekit import ProbekitError
from probekit.engine.budgets import bytes_a_token, fitting
from probekit.engine.forward import Reading, read
from probekit.engine.generation import generate
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.packing import plan_flat_batches
from probekit.organisms.examples import Example
from probekit.organisms.module import Optimisation
from probekit.organisms.training import fit_adapter
from probekit.recipe.schema import Training

ROWS = tiny.branching_rows()
READING = Reading((0, 2), pool="tokens", logprob=True)


@pytest.fixture
def subject(model_folder, monkeypatch):
    monkeypatch.setenv("PROBEKIT_GRAPHS", "0")
    return lambda architecture="llama": AdaptedModel(
        "tiny", LanguageModel(model_folder(architecture), "float32")
    )


def limit_memory(network, tokens, backward=False):
    """Fail half way through any larger pass. Returns the sizes of those that failed."""
    failed = []

    def check(states):
        if states.shape[:2].numel() > tokens:
            failed.append(states.shape[:2].numel())
            raise torch.OutOfMemoryError("CUDA out of memory.")

    def hook(_, __, output):
        output.register_hook(check) if backward else check(output)

    network.module.get_submodule(network.blocks)[1].register_forward_hook(hook)
    return failed


@pytest.mark.parametrize("architecture", ["llama", "qwen3.5"])
def test_a_read_that_runs_out_of_memory_is_split_and_gives_the_same(subject, architecture, capsys):
    network, advanced = subject(architecture).activate(), []
    expected = read(network, ROWS, READING)
    failed = limit_memory(network, 30)
    actual = read(network, ROWS, READING, advanced.append)
    assert failed
    assert sum(advanced) == len(ROWS)
    assert network.budget.batch < failed[0]
    assert "Memory ran out" in capsys.readouterr().err
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_generation_that_runs_out_of_memory_is_split_and_gives_the_same(subject):
    tiny_model = subject()
    work = tiny_model.activate(), tiny_model.renderer, [row.tokens for row in ROWS], 3
    expected = generate(*work)
    failed = limit_memory(work[0], 30)
    assert generate(*work) == expected
    assert 0 < len(failed) <= 4  # Each failure halves the batch for good.


def test_a_row_that_cannot_fit_is_an_error_and_other_faults_are_not_retried(subject):
    network = subject().activate()
    limit_memory(network, 20)
    with pytest.raises(ProbekitError, match=r"a single row of 2\d tokens"):
        read(network, ROWS, READING)
    network.module.model.layers[0].register_forward_hook(lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        read(network, ROWS, READING)


def test_splitting_a_backward_pass_or_recomputing_trains_the_same_adapter(subject, tmp_path):
    def trained(start, name, **settings):
        steps, optimisation = [[Example([row]) for row in ROWS]] * 2, Optimisation(0.01, 0, False, 0)
        folder = fit_adapter(start, name, steps, optimisation, Training(rank=4, **settings), tmp_path).adapter
        return torch.cat([w.flatten() for w in load_file(folder / "adapter_model.safetensors").values()])

    expected, short, recomputed, runs = trained(subject(), "whole"), subject(), subject(), []
    failed = limit_memory(short.base.network, 30, backward=True)
    assert tiny.relative_error(trained(short, "split"), expected) < 1e-4
    assert failed

    module = recomputed.base.network.module
    module.model.layers[1].mlp.register_forward_pre_hook(lambda *_: runs.append(1))
    assert tiny.relative_error(trained(recomputed, "again", gradient_checkpointing=True), expected) < 1e-4
    assert len(runs) == 4
    assert not module.model.layers[1].gradient_checkpointing


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_row_longer_than_a_pass_is_recomputed_unasked(subject, tmp_path):
    start, runs = subject(), []
    network = start.base.network
    network.budget = replace(network.budget, training=4)
    network.module.model.layers[1].mlp.register_forward_pre_hook(lambda *_: runs.append(1))
    longest = max(ROWS, key=lambda row: row.stop)
    fit_adapter(start, "long", [[Example([longest])]], Optimisation(0.01, 0, False, 0), Training(), tmp_path)
    assert len(runs) == 2


def test_budgets_follow_free_memory():
    config = Qwen3Config(hidden_size=4096, intermediate_size=12288, num_hidden_layers=36)
    small, large = (fitting(config, torch.bfloat16, free, fused=True) for free in (6 * 2**30, 60 * 2**30))
    assert small.batch < large.batch
    assert small.training < large.training
    to_read, to_train = bytes_a_token(config, 2, fused=True)
    assert max(small.batch * to_read, small.training * to_train) < 6 * 2**30
    assert fitting(config, torch.bfloat16, 6 * 2**30, True, recomputing=True).training > small.training


@pytest.mark.parametrize("tokens", [1, 30, 999])
def test_flat_batches_hold_each_row_once_with_no_padding(tokens):
    sequences = [row.tokens for row in ROWS]
    batches = plan_flat_batches(sequences, tokens)
    assert sorted(row for batch in batches for row in batch.rows) == list(range(len(ROWS)))
    for batch in batches:
        assert {at for path in batch.paths for at in path} == set(range(batch.tokens.numel()))
        assert batch.tokens.numel() <= max(tokens, *map(len, batch.paths))
        for row, path in zip(batch.rows, batch.paths, strict=True):
            assert batch.tokens[0, path].tolist() == sequences[row].tolist()


def test_reading_leaves_no_wrapper_and_follows_a_change_of_adapter(model_folder, adapter_folder):
    model, reading = LanguageModel(model_folder(), "float32"), Reading((2,), "down_proj")
    read(AdaptedModel("first", model, adapter_folder()).activate(), ROWS, reading)
    assert not any("forward" in vars(part) for part in model.network.module.modules())
    after, fresh = (
        read(AdaptedModel("second", base, adapter_folder(seed=1)).activate(), ROWS, reading)
        for base in (model, LanguageModel(model_folder(), "float32"))
    )
    torch.testing.assert_close(after, fresh)

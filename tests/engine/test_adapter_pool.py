"""PEFT's layers are built once for each layout, and give what freshly built ones give."""

import shutil

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from probekit import ProbekitError
from probekit.engine import adapters
from probekit.engine.forward import Reading, read
from probekit.engine.model import AdaptedModel, LanguageModel

ROWS = tiny.branching_rows()[:4]


def scores(base, adapter=None, frozen=None):
    return read(AdaptedModel("", base, adapter, frozen=frozen).activate(), ROWS, Reading(logprob=True))[
        "logprob"
    ]


@pytest.fixture
def builds(monkeypatch):
    built, build = [], adapters.AttachedAdapter.__init__
    monkeypatch.setattr(adapters.AttachedAdapter, "__init__", lambda *given: built.append(1) or build(*given))
    return built


def test_adapters_of_one_layout_take_turns_in_the_same_layers(model_folder, adapter_folder, builds):
    first, second = adapter_folder(seed=0), adapter_folder(seed=1)
    turns = [(first, None), (second, None), (second, first), (None, None), (first, first), (first, second)]
    expected = [scores(LanguageModel(model_folder()), *turn) for turn in turns]
    assert len({tuple(one.tolist()) for one in expected[:5]}) == 5
    base = LanguageModel(model_folder())
    builds.clear()
    for turn, own in zip(turns, expected, strict=True):
        assert torch.equal(scores(base, *turn), own)
    assert len(builds) == 3  # Alone, above the first, and above the second.


def test_a_new_adapter_starts_afresh_after_another_was_trained_and_frozen(model_folder, builds):
    network = LanguageModel(model_folder()).network
    start = {
        name: weight.clone() for name, weight in network.start_training(None, 2, 4, 0).trainable().items()
    }
    for weight in network.adapted.trainable().values():
        weight.grad = torch.ones_like(weight)
        weight.requires_grad_(False).add_(1)
    again = network.start_training(None, 2, 4, 0).trainable()
    assert len(builds) == 1
    assert again.keys() == start.keys()
    assert all(torch.equal(again[name], start[name]) and again[name].grad is None for name in start)
    other_seed = network.start_training(None, 2, 4, 1).trainable()
    assert not all(torch.equal(other_seed[name], start[name]) for name in start)


def test_a_file_that_lacks_a_weight_is_refused_after_a_whole_one(model_folder, adapter_folder, tmp_path):
    base = LanguageModel(model_folder())
    scores(base, adapter_folder())
    file = shutil.copytree(adapter_folder(), tmp_path / "short") / adapters.WEIGHTS_FILE
    save_file(dict(list(load_file(file).items())[1:]), file)
    with pytest.raises(ProbekitError, match="is missing"):
        scores(base, file.parent)

import json
import shutil

import pytest
import tiny
import torch
from accelerate import cpu_offload
from safetensors.torch import load_file, save_file

from probekit import ProbekitError
from probekit.engine import families
from probekit.engine.forward import Reading, read
from probekit.engine.interventions import Noise
from probekit.engine.model import AdaptedModel, LanguageModel


def scores(subject):
    return read(subject.activate(), tiny.branching_rows(), Reading(logprob=True))["logprob"]


def rename_one_weight(path):
    weights = load_file(path)
    weights["renamed"] = weights.pop(next(name for name in sorted(weights) if "layers.1" in name))
    save_file(weights, path, metadata={"format": "pt"})


def test_an_adapter_with_a_renamed_key_is_refused_and_the_base_stays_usable(
    model_folder, adapter_folder, tmp_path
):
    broken = shutil.copytree(adapter_folder(), tmp_path / "adapter")
    rename_one_weight(broken / "adapter_model.safetensors")
    base = AdaptedModel("base", LanguageModel(model_folder()))
    before = scores(base)
    with pytest.raises(ProbekitError, match="is missing"):
        AdaptedModel("broken", base.base, broken).activate()
    assert torch.equal(scores(base), before)


@pytest.mark.parametrize(
    "other", [{"architecture": "gpt2"}, {"intermediate_size": 40}, {"num_hidden_layers": 2}]
)
def test_an_adapter_for_another_base_is_refused(adapter_folder, tmp_path, other):
    model = LanguageModel(tiny.save_model(tmp_path, **other))
    with pytest.raises(ProbekitError, match="does not fit"):
        AdaptedModel("misfit", model, adapter_folder()).activate()


def test_adapters_used_in_turn_keep_their_own_results(model_folder, adapter_folder):
    model = LanguageModel(model_folder())
    first, second = (AdaptedModel("tiny", model, adapter_folder("llama", seed)) for seed in (0, 1))
    results = [scores(subject) for subject in (first, second, first)]
    assert torch.equal(results[0], results[2])
    assert not torch.allclose(results[0], results[1], atol=0.01)


def test_an_adapter_and_noise_reach_layers_that_wait_in_host_memory(
    model_folder, adapter_folder, monkeypatch
):
    monkeypatch.setenv("PROBEKIT_FUSED", "0")  # As for any model that is spread.
    whole, offloaded = (LanguageModel(model_folder(), "float32") for _ in range(2))
    for block in offloaded.network.module.model.layers[2:]:
        cpu_offload(block, offloaded.device)
    for noise in (None, Noise(0.5, 2, 0)):
        expected, actual = (
            scores(AdaptedModel("tiny", base, adapter_folder(), noise)) for base in (whole, offloaded)
        )
        assert tiny.relative_error(actual, expected) < 1e-5


def test_missing_weights_are_not_filled_in_at_random(model_folder, tmp_path):
    folder = shutil.copytree(model_folder(), tmp_path / "model")
    rename_one_weight(folder / "model.safetensors")
    with pytest.raises(ProbekitError, match="lacks 1 of its weights"):
        AdaptedModel("base", LanguageModel(folder)).activate()


def test_cut_off_weights_give_one_message(model_folder, tmp_path):
    weights = shutil.copytree(model_folder(), tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(ProbekitError, match="Cannot load the model"):
        AdaptedModel("base", LanguageModel(weights.parent)).activate()


def test_a_model_with_code_of_its_own_needs_consent(model_folder, tmp_path):
    config = shutil.copytree(model_folder(), tmp_path / "model") / "config.json"
    custom = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | custom))
    with pytest.raises(ProbekitError, match="--trust-remote-code"):
        LanguageModel(config.parent)


def test_folders_that_are_not_models(adapter_folder, tmp_path):
    with pytest.raises(ProbekitError, match="no model folder"):
        LanguageModel(str(tmp_path / "absent"))
    with pytest.raises(ProbekitError, match="holds an adapter"):
        LanguageModel(adapter_folder())


def test_a_folder_is_named_by_its_weights(tmp_path):
    revisions = [LanguageModel(tiny.save_model(tmp_path, seed=seed)).source.revision for seed in (0, 1, 0)]
    assert revisions[0] == revisions[2] != revisions[1]


def test_lora_keeps_out_of_the_vision_tower_and_the_output_head(model_folder):
    model = tiny.plain_model(model_folder("gemma3-vision"))
    targets = families.lora_targets(model, families.blocks_path(model))
    assert len(targets) == 4 * 7
    assert all("language_model.layers" in target for target in targets)


def test_named_devices_are_used(model_folder):
    model = LanguageModel(model_folder(), devices=["cpu"])
    assert (model.dtype, model.network.module.device.type) == ("float32", "cpu")


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        (["cuda:99"], "no device cuda:99"),
        (["gpu"], "Cannot read"),
        (["cpu", "cpu"], "once"),
        ([], "at least"),
    ],
)
def test_wrong_devices_are_refused(model_folder, devices, message):
    with pytest.raises(ProbekitError, match=message):
        LanguageModel(model_folder(), devices=devices)

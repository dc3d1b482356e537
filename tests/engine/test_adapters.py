"""Adapters as PEFT saves them give PEFT's own log-probabilities, or a message with the true cause."""

import json
import shutil
import warnings

import pytest
import tiny
import torch
import transformers as hf
from peft import IA3Config, LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file

from probekit import ProbekitError
from probekit.engine import adapters, hub
from probekit.engine.forward import Reading, read
from probekit.engine.interventions import Noise
from probekit.engine.model import AdaptedModel, LanguageModel

ROWS = tiny.branching_rows()[:4]


def scores(model, adapter=None, **more):
    base = model if isinstance(model, LanguageModel) else LanguageModel(model, "float32")
    return read(AdaptedModel("tiny", base, adapter, **more).activate(), ROWS, Reading(logprob=True))[
        "logprob"
    ]


def trained(model, folder, **settings):
    """Save an adapter whose every trainable weight has moved. Returns PEFT's own scores with it."""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=2, **settings)).eval()
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.data += 0.05 * torch.randn_like(weight)
        adapted.save_pretrained(folder)
    return tiny.plain_scores(adapted, ROWS)


def assert_runs_and_leaves_the_base(model, adapter, expected):
    base = LanguageModel(model, "float32")
    before = scores(base)
    assert tiny.relative_error(scores(base, adapter), expected) < 1e-5
    assert tiny.relative_error(before, expected) > 1e-4
    assert torch.equal(scores(base), before)


def rename_keys(folder, old, new):
    weights = load_file(folder / hub.WEIGHTS_FILE)
    assert any(old in name for name in weights)
    save_file({name.replace(old, new): each for name, each in weights.items()}, folder / hub.WEIGHTS_FILE)


@pytest.mark.parametrize("family", [*tiny.CONFIGS, *tiny.MORE_CONFIGS])
def test_each_family_gives_pefts_own_scores(model_folder, tmp_path, family):
    targets = (
        ["q_proj", "in_proj", "up_proj"] if family == "nemotron-h" else "all-linear"
    )  # PEFT refuses that.
    expected = trained(tiny.plain_model(model_folder(family)), tmp_path, target_modules=targets)
    assert_runs_and_leaves_the_base(model_folder(family), tmp_path, expected)


SETTINGS = {
    "PEFT's own targets": {},
    "the head": {"target_modules": ["q_proj", "lm_head"]},
    "the embedding": {"target_modules": ["q_proj", "embed_tokens"]},
    "both whole": {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
    "some tokens": {"target_modules": ["q_proj"], "trainable_token_indices": ROWS[0].tokens[:3].tolist()},
    "biases": {"target_modules": ["q_proj"], "bias": "all"},
    "DoRA": {"target_modules": ["up_proj"], "use_dora": True},
    "mixed ranks": {
        "target_modules": ["q_proj", "v_proj"],
        "use_rslora": True,
        "rank_pattern": {"v_proj": 5},
    },
}


@pytest.mark.parametrize("family", ["qwen2", "gemma3"], ids=["with biases", "tied"])
@pytest.mark.parametrize("kind", SETTINGS)
def test_each_kind_of_lora_runs_and_survives_retraining(model_folder, tmp_path, kind, family):
    model, first, second = model_folder(family), tmp_path / "first", tmp_path / "second"
    trained(tiny.plain_model(model), first, **SETTINGS[kind])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = tiny.plain_scores(PeftModel.from_pretrained(tiny.plain_model(model), first), ROWS)
    assert_runs_and_leaves_the_base(model, first, expected)
    adapters.save_adapter(LanguageModel(model).network.start_training(first, 2, 4, 0), second)
    assert tiny.relative_error(scores(model, second), expected) < 1e-5


def test_an_adapter_on_stacked_experts(model_folder, tmp_path):
    experts = {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
    model = tiny.plain_model(model_folder("gpt-oss"))
    expected = trained(model, tmp_path, target_modules=["q_proj"], **experts)
    assert_runs_and_leaves_the_base(model_folder("gpt-oss"), tmp_path, expected)
    assert tiny.relative_error(scores(LanguageModel((model, tiny.tokenizer()))), expected) < 1e-5


@pytest.mark.parametrize("targets", ["all-linear", r".*language_model.*\.(q_proj|up_proj)"])
def test_an_adapter_trained_on_qwen_3_5s_multimodal_class(tmp_path, targets):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = hf.Qwen3_5Config(text_config=tiny.CONFIGS["qwen3.5"]().to_dict(), vision_config=vision)
    model = hf.AutoModelForImageTextToText.from_config(config)
    model.save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    expected = trained(model, tmp_path / "adapter", target_modules=targets)
    assert_runs_and_leaves_the_base(tmp_path / "model", tmp_path / "adapter", expected)


@pytest.mark.parametrize(
    ("family", "now", "then"),
    [
        ("gemma3-vision", "model.model.language_model.", "model.language_model.model."),
        ("gemma3-vision", "model.model.language_model.", "model.model."),
        ("nemotron-h", "model.model.", "model.backbone."),
    ],
)
def test_an_adapter_with_older_names(model_folder, tmp_path, family, now, then):
    expected = trained(tiny.plain_model(model_folder(family)), tmp_path, target_modules=["q_proj", "v_proj"])
    rename_keys(tmp_path, now, then)
    assert_runs_and_leaves_the_base(model_folder(family), tmp_path, expected)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (LoraConfig(layer_replication=[(0, 3), (1, 4)]), "layer_replication.*merge_and_unload"),
        (LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[5]), "aLoRA"),
        (LoraConfig(init_lora_weights="pissa"), "pissa.*merge_and_unload"),
        (LoraConfig(modules_to_save=["input_layernorm"]), "modules_to_save.*merge_and_unload"),
        (IA3Config(), "IA3, not LoRA.*merge_and_unload"),
        (PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "learned prompt"),
    ],
    ids=["replication", "aLoRA", "PiSSA", "whole norms", "IA3", "prompt"],
)
def test_what_cannot_run_is_refused_with_its_cause(model_folder, tmp_path, config, cause):
    get_peft_model(tiny.plain_model(model_folder()), config).save_pretrained(tmp_path)
    base = LanguageModel(model_folder())
    before = scores(base)
    with pytest.raises(ProbekitError, match=cause):
        scores(base, tmp_path)
    assert torch.equal(scores(base), before)


def test_an_adapter_with_added_tokens_says_so(model_folder, tmp_path):
    model = tiny.plain_model(model_folder())
    model.resize_token_embeddings(tiny.VOCABULARY + 4, mean_resizing=False)
    trained(model, tmp_path)
    with pytest.raises(ProbekitError, match=r"\(424, 32\).*\(420, 32\).*vocabulary.*merge_and_unload"):
        scores(model_folder(), tmp_path)


def test_a_merged_folder_that_still_holds_its_adapter_gets_it_once(
    model_folder, adapter_folder, tmp_path, capsys, cached
):
    adapted = PeftModel.from_pretrained(tiny.plain_model(model_folder()), adapter_folder())
    expected = tiny.plain_scores(adapted, ROWS)
    shutil.copytree(adapter_folder(), tmp_path, dirs_exist_ok=True)
    adapted.merge_and_unload().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert tiny.relative_error(scores(tmp_path), expected) < 1e-5
    assert "merged in already" in " ".join(capsys.readouterr().err.split())
    cached("someone/merged", tmp_path, "a" * 40, "main")
    assert tiny.relative_error(scores("someone/merged"), expected) < 1e-5
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ProbekitError, match="Pass it as the adapter"):
        scores(tmp_path)


def test_models_and_adapters_by_hub_name_and_revision(model_folder, adapter_folder, cached):
    cached("someone/base", model_folder("qwen3"), "a" * 40, "main")
    cached("someone/base", model_folder(), "b" * 40, "v1")
    cached("someone/lora", adapter_folder("llama", 0), "c" * 40, "main")
    cached("someone/lora", adapter_folder("llama", 1), "d" * 40, "later")
    assert hub.find_model("someone/base").revision == "a" * 40
    assert hub.find_model("someone/base@v1") == hub.find_model("someone/base", "v1")
    base = LanguageModel("someone/base", "float32", revision="v1")
    assert (base.source.name, AdaptedModel("tiny", base).identity["revision"]) == ("someone/base", "b" * 40)
    for name, seed in (("someone/lora", 0), ("someone/lora@later", 1)):
        assert torch.equal(scores(base, name), scores(model_folder(), adapter_folder("llama", seed)))
    for model, revision, cause in (
        ("someone/base", "v2", "at revision v2"),
        ("someone/base@v1", "main", "only one"),
        (model_folder(), "v1", "is a folder"),
        (f"{model_folder()}@v1", None, "is a folder"),
    ):
        with pytest.raises(ProbekitError, match=cause):
            hub.find_model(model, revision)


def test_that_experts_are_not_reached_is_said_once(model_folder, capsys):
    for family, count in (("llama", 0), ("gpt-oss", 1)):
        base = LanguageModel(model_folder(family))
        for seed in range(2):
            scores(base, intervention=Noise(0.1, 2, seed))
            base.network.start_training(None, 2, 4, seed)
        said = " ".join(capsys.readouterr().err.split())
        assert (said.count("Noise reaches"), said.count("LoRA adapter reaches")) == (count, count)


def test_a_frozen_adapter_runs_beneath_the_one_that_is_trained(model_folder, adapter_folder, tmp_path):
    base, frozen = LanguageModel(model_folder()), adapter_folder()
    alone, network = scores(base, frozen), base.network
    assert torch.equal(scores(base, frozen=frozen), alone)
    adapted = network.start_training(None, 3, 6, 0, frozen)
    weights = {name: weight for name, weight in adapted.named_parameters() if weight.requires_grad}
    assert weights and all(".default." in name for name in weights)
    for weight in weights.values():
        weight.data += 0.05 * torch.randn_like(weight)
    adapters.save_adapter(adapted, tmp_path)
    assert json.loads((tmp_path / hub.CONFIG_FILE).read_text())["r"] == 3
    merged = PeftModel.from_pretrained(tiny.plain_model(model_folder()), frozen).merge_and_unload()
    expected = tiny.plain_scores(PeftModel.from_pretrained(merged, tmp_path), ROWS)
    assert tiny.relative_error(scores(base, tmp_path, frozen=frozen), expected) < 1e-5
    assert tiny.relative_error(scores(base, tmp_path), expected) > 1e-3
    assert torch.equal(scores(base, frozen), alone)

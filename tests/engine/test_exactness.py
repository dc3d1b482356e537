"""The check that admits an architecture to the fast paths, and the families that it admits."""

import more_families
import pytest
import tiny
import torch
import transformers as hf
from peft import PeftModel

from probekit.engine.fast.exactness import exactness
from probekit.engine.forward import Reading, read
from probekit.engine.generation import generate
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.network import Network, _explain

ROWS = tiny.branching_rows()


@pytest.mark.parametrize("family", more_families.CONFIGS)
@torch.no_grad()
def test_reads_and_replies_equal_plain_transformers(tmp_path, family):
    folder = more_families.save_model(tmp_path / "model", family)
    adapter = tiny.save_adapter(folder, tmp_path / "adapter")
    plain = PeftModel.from_pretrained(more_families.plain_model(folder), adapter)
    subject = AdaptedModel("tiny", LanguageModel(folder, "float32"), adapter)
    network = subject.activate()
    assert network.can_pack

    found = read(network, ROWS, Reading((2,), logprob=True))
    for number, row in enumerate(ROWS):
        tokens = torch.tensor(row.tokens).long()
        output = plain(input_ids=tokens[None], output_hidden_states=True)
        loss = torch.nn.functional.cross_entropy(output.logits[0, row.start - 1 : -1], tokens[row.start :])
        assert tiny.relative_error(found["layer.2"][number], output.hidden_states[3][0, -1]) < 1e-4
        assert tiny.relative_error(found["logprob"][number], -loss * (row.stop - row.start)) < 1e-4

    prompts = [row.tokens for row in ROWS[:4]]
    stops = {1, subject.renderer.end_of_turn}
    for prompt, reply in zip(prompts, generate(network, subject.renderer, prompts, 10), strict=True):
        assert reply.text == subject.renderer.decode(more_families.greedy(plain, prompt, 10, stops)).strip()


@pytest.mark.parametrize(
    ("config", "fused"),
    [
        (more_families.CONFIGS["smollm3"], {"Norm", "GatedMlp", "RotaryAttention"}),
        (tiny.CONFIGS["gemma3"], {"NormAboutOne", "RotaryAttention"}),  # Its MLP has another activation.
        (more_families.CONFIGS["olmo2"], {"Norm", "GatedMlp"}),  # It norms all heads together.
        (more_families.CONFIGS["gpt-oss"], {"Norm"}),
        (tiny.CONFIGS["qwen3.5"], {"NormAboutOne", "GatedMlp", "GatedDeltaNet"}),
        (tiny.CONFIGS["nemotron-h"], {"Norm", "Mamba2"}),
        (lambda: hf.OlmoConfig(**tiny._SHAPE, clip_qkv=8.0), {"GatedMlp"}),
        (lambda: hf.HeliumConfig(**tiny._SHAPE), {"Norm", "GatedMlp"}),  # It rotates other pairs.
    ],
)
def test_only_the_parts_that_compute_the_same_are_fused(config, fused):
    assert {form.__name__ for form in exactness(config()).forms.values()} == fused


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (lambda: hf.BloomConfig(n_layer=2, n_head=4, vocab_size=99), "attention interface"),
        (lambda: hf.Gemma3TextConfig(**tiny._SHAPE, use_bidirectional_attention=True), "other values"),
        (
            lambda: hf.LlamaConfig(**tiny._SHAPE, rope_scaling={"rope_type": "dynamic", "factor": 2.0}),
            "rescale",
        ),
        (tiny.CONFIGS["nemotron-h"], "only in the fused GPU kernels"),
        (lambda: hf.Lfm2Config(**tiny._SHAPE, full_attn_idxs=[1]), "layers of the kind conv"),
    ],
)
def test_a_model_that_is_refused_says_why(config, reason, capsys, monkeypatch):
    monkeypatch.setenv("PROBEKIT_FUSED", "0")
    _explain.cache_clear()
    assert not Network(hf.AutoModelForCausalLM.from_config(config())).can_pack
    assert reason in capsys.readouterr().err


def test_the_check_leaves_the_random_numbers_alone():
    before = torch.get_rng_state()
    assert exactness(hf.LlamaConfig(**tiny._SHAPE, rms_norm_eps=1e-4)).obstacle is None
    assert torch.equal(torch.get_rng_state(), before)

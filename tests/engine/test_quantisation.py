"""FP8, MXFP4 and bitsandbytes checkpoints: read, adapted, noised, trained and weighed."""

import json

import pytest
import tiny
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from probekit import ProbekitError
from probekit.engine import quantisation
from probekit.engine.devices import not_finite_advice
from probekit.engine.forward import Reading, read
from probekit.engine.interventions import Noise
from probekit.engine.loading import without_weights
from probekit.engine.model import AdaptedModel, LanguageModel

ROWS = tiny.branching_rows()[:4]
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def scores(base, adapter=None, noise=None):
    return read(AdaptedModel("tiny", base, adapter, noise).activate(), ROWS, Reading(logprob=True))[
        "logprob"
    ].cpu()


def gradient(base):
    adapted = base.network.start_training(None, 2, 4, 0)
    base.network.module(
        torch.tensor([[5, 6, 7, 8]], device=base.device)
    ).logits.float().square().mean().backward()
    return torch.cat([w.grad.flatten() for w in adapted.parameters() if w.requires_grad]).cpu()


def rewrite(folder, weights, settings=None):
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    if settings:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def fp8(folder, twin, settings):
    """Store each projection in blocks of 16 by 16, each with its own scale. The twin has the same values."""
    packed = load_file(tiny.save_model(folder) / "model.safetensors")
    plain = dict(packed)
    for name in [name for name in packed if name.endswith("proj.weight")]:
        scales = 2.0 ** torch.randint(-9, -6, [size // 16 for size in packed[name].shape])
        spread = scales.repeat_interleave(16, 0).repeat_interleave(16, 1)
        packed[name] = (packed[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        packed[f"{name}_scale_inv"], plain[name] = scales, packed[name].float() * spread
    rewrite(folder, packed, settings)
    rewrite(tiny.save_model(twin), plain)


def declared_fp8(folder, twin):
    fp8(folder, twin, {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 16]})


def fp8_by_matrix(folder, twin):
    packed = load_file(tiny.save_model(folder) / "model.safetensors")
    plain = dict(packed)
    for name in [name for name in packed if name.endswith("proj.weight")]:
        scale = packed[f"{name}_scale"] = packed[name].abs().max() / 448
        packed[name] = (packed[name] / scale).to(torch.float8_e4m3fn)
        plain[name] = packed[name].float() * scale
    rewrite(folder, packed, {"quant_method": "fp8", "activation_scheme": "dynamic"})
    rewrite(tiny.save_model(twin), plain)


def mxfp4(folder, twin):
    packed = load_file(tiny.save_model(folder, "gpt-oss") / "model.safetensors")
    plain = dict(packed)
    for name in [name for name in packed if ".experts." in name and name.endswith("_proj")]:
        experts, inputs, outputs = packed.pop(name).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
        packed[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        packed[f"{name}_scales"] = torch.full(codes.shape[:3], 127 - 4, dtype=torch.uint8)
        plain[name] = (FP4[codes] / 16).flatten(2).transpose(1, 2).contiguous()
    rewrite(folder, packed, {"quant_method": "mxfp4"})
    rewrite(tiny.save_model(twin, "gpt-oss"), plain)


def four_bits(folder, twin, **shape):
    pytest.importorskip("bitsandbytes")
    settings = hf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    plain_folder = tiny.save_model(twin, **shape)
    model = hf.AutoModelForCausalLM.from_pretrained(plain_folder, quantization_config=settings)
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    plain = load_file(twin / "model.safetensors")
    for name, weight in model.named_parameters():
        if hasattr(weight, "quant_state"):
            from bitsandbytes.functional import dequantize_4bit

            plain[name] = dequantize_4bit(weight.data, weight.quant_state).float().cpu()
    rewrite(twin, plain)


@pytest.mark.parametrize("save", [declared_fp8, fp8_by_matrix, mxfp4, four_bits])
def test_a_quantised_model_acts_as_its_plain_twin(tmp_path, save):
    save(tmp_path / "packed", tmp_path / "twin")
    adapter = tiny.save_adapter(tmp_path / "twin", tmp_path / "adapter")
    packed, twin = (LanguageModel(tmp_path / name, "float32") for name in ("packed", "twin"))
    for changes in ((None, None), (adapter, None), (adapter, Noise(0.5, 2, 0))):
        assert tiny.relative_error(scores(packed, *changes), scores(twin, *changes)) < 1e-4
    assert tiny.relative_error(gradient(packed), gradient(twin)) < 1e-3


def test_a_loaded_4_bit_model_is_known_by_its_weights(tmp_path):
    four_bits(tmp_path / "packed", tmp_path / "twin")
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "packed")
    base = LanguageModel((model, tiny.tokenizer()))
    assert tiny.relative_error(scores(base), scores(LanguageModel(tmp_path / "twin", "float32"))) < 1e-4
    model.model.layers[0].mlp.up_proj.weight.quant_state.absmax *= 2
    assert LanguageModel((model, tiny.tokenizer())).source.revision != base.source.revision


@pytest.fixture
def repackable(tmp_path, monkeypatch):
    """A 4-bit model that bitsandbytes takes to be on a CPU with AVX-512 BF16, and its plain twin."""
    four_bits(tmp_path / "packed", tmp_path / "twin", hidden_size=64, intermediate_size=64, head_dim=16)
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    return tmp_path / "packed", LanguageModel(tmp_path / "twin", "float32")


@pytest.mark.parametrize("loaded", [False, True])
def test_4_bit_weights_are_not_repacked_by_reading(repackable, loaded):
    folder, twin = repackable
    model = hf.AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.register_forward_hook(lambda *_: None)  # It is then run to be named, too.
    state = model.model.layers[0].mlp.up_proj.weight.quant_state
    scales = state.absmax.clone()
    base = LanguageModel((model, tiny.tokenizer()) if loaded else folder, "float32")
    read_as = scores(base)
    assert torch.equal(state.absmax, scales)
    assert tiny.relative_error(gradient(base), gradient(twin)) < 1e-3
    assert tiny.relative_error(read_as, scores(LanguageModel(twin.source.name, "float32"))) < 1e-4


def test_4_bit_weights_that_were_repacked_are_not_trained(repackable):
    model = hf.AutoModelForCausalLM.from_pretrained(repackable[0])
    model.model.layers[0].mlp.up_proj.weight.quant_state.packing_format_for_cpu = True
    quantisation.refuse_gradients(model)
    with pytest.raises(ProbekitError, match="Load it afresh"):
        model.lm_head(torch.ones(64, device=model.device, requires_grad=True))


@pytest.mark.parametrize(
    ("settings", "cause"), [(None, "does not declare"), ({"quant_method": "own"}, "own weights")]
)
def test_scales_are_never_ignored(tmp_path, settings, cause):
    fp8(tmp_path / "packed", tmp_path / "twin", settings)
    with pytest.raises(ProbekitError, match=cause):
        scores(LanguageModel(tmp_path / "packed"))


def test_weights_that_pass_no_gradient_are_read_but_not_trained(model_folder):
    from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer

    model = tiny.plain_model(model_folder("gpt-oss"))
    model.hf_quantizer = Mxfp4HfQuantizer(hf.Mxfp4Config())  # As on a GPU with its kernels.
    base = LanguageModel((model, tiny.tokenizer()))
    assert scores(base).isfinite().all()
    with pytest.raises(ProbekitError, match=r"No gradient passes.*bfloat16"):
        gradient(base)


def test_gpt_oss_120b_is_weighed_as_it_will_be_held():
    empty = without_weights(hf.GptOssConfig(), trust_remote_code=False)  # Its defaults are the 120b's shape.
    sizes = [
        quantisation.weight_bytes(empty, "model.layers", 2, each) for each in ({"quant_method": "mxfp4"}, {})
    ]
    assert [round(size / 1e9) for size in sizes] == [65, 234]


def test_only_a_narrow_dtype_is_told_to_try_float32():
    assert "float32" in not_finite_advice(torch.bfloat16)
    assert "float32" not in not_finite_advice(torch.float32)

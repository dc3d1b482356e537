"""A loaded `(model, tokenizer)` pair gives its own results, and is left as it was found."""

import copy

import pytest
import tiny
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from probekit import ProbekitError
from probekit.engine.forward import Reading, read
from probekit.engine.generation import generate
from probekit.engine.interventions import Noise
from probekit.engine.model import AdaptedModel, LanguageModel

ROWS = tiny.branching_rows()[:5]


def scores(subject):
    return read(subject.activate(), ROWS, Reading(logprob=True))["logprob"]


def subject_of(model, **options):
    return AdaptedModel("loaded", LanguageModel((model, tiny.tokenizer()), **options))


def state_of(model):
    parts = [
        (name, type(part), part.training, [*part._forward_hooks], [*part._forward_pre_hooks], [*vars(part)])
        for name, part in model.named_modules()
    ]
    weights = [
        (name, id(weight), weight.requires_grad, weight.grad, weight.dtype, weight.tolist())
        for name, weight in model.named_parameters()
    ]
    adapters = copy.deepcopy(getattr(model, "peft_config", None))
    return parts, weights, adapters, model.config.to_dict(), model.config._attn_implementation


def with_lora(model, name="default", **settings):
    settings = {"target_modules": ["q_proj", "up_proj"], "init_lora_weights": False} | settings
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=2, **settings), adapter_name=name)


def merged(model):
    model = with_lora(model, modules_to_save=["lm_head"])
    model.lm_head.modules_to_save["default"].weight.data.mul_(2)
    model.merge_adapter()
    return model


def second_of_two(model):
    model = with_lora(model)
    model.add_adapter("other", LoraConfig(r=3, target_modules=["v_proj"], init_lora_weights=False))
    model.set_adapter("other")
    return model


def disabled(model):
    model = with_lora(model)
    model.base_model.disable_adapter_layers()
    return model


def rescaled(model):
    model = with_lora(model)
    model.base_model.model.model.layers[1].mlp.up_proj.set_scale("default", 3.0)
    return model


def in_training(model):
    model = with_lora(model, "mine", lora_dropout=0.5)
    model.gradient_checkpointing_enable()
    return model.train()


def hooked(model):
    model.model.layers[1].register_forward_hook(lambda _, __, output: output * 0.5)
    return model


KINDS = {
    "plain": lambda model: model.train(),
    "hooked": hooked,
    "peft, in training": in_training,
    "inside of a peft model": lambda model: with_lora(model).get_base_model(),
    "merged": merged,
    "second of two adapters": second_of_two,
    "disabled": disabled,
    "rescaled": rescaled,
}


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_")
@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_gives_its_own_scores_and_is_left_as_found(model_folder, kind):
    model = KINDS[kind](tiny.plain_model(model_folder()))
    before = state_of(model)
    subject = subject_of(model)
    actual = scores(subject)
    generate(subject.activate(), subject.renderer, [ROWS[0].tokens], 2)
    scores(AdaptedModel("noisy", subject.base, subject.adapter, Noise(0.5, 2, 0)))
    network = subject.base.network
    network.start_training(subject.adapter, 2, 4, 0)
    network.module(torch.tensor([[5, 6, 7]])).logits.sum().backward()
    torch.optim.SGD([w for w in network.module.parameters() if w.requires_grad], lr=1.0).step()
    assert state_of(model) == before
    assert tiny.relative_error(actual, tiny.plain_scores(model.eval(), ROWS)) < 1e-5


def test_a_loaded_model_shares_its_weights_and_keeps_its_dtype(model_folder):
    model = tiny.plain_model(model_folder()).to(torch.float16)
    own, wider = subject_of(model), subject_of(model, dtype="float32")
    assert own.base.network.module.lm_head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    assert (own.base.dtype, wider.base.network.module.dtype) == ("float16", torch.float32)
    assert {weight.dtype for weight in model.parameters()} == {torch.float16}


def test_identity_follows_weights_adapter_hooks_and_template(model_folder, adapter_folder):
    model = PeftModel.from_pretrained(tiny.plain_model(model_folder()), adapter_folder())
    seen = [subject_of(model).identity]
    assert subject_of(model.train()).identity == seen[0]
    block = model.get_base_model().model.layers[2]
    for change in (
        lambda: block.mlp.up_proj.base_layer.weight.data[3, 3].add_(1e-6),
        lambda: block.mlp.up_proj.lora_B["default"].weight.data[0, 0].add_(1e-6),
        lambda: block.register_forward_hook(lambda _, __, output: output + 1),
        lambda: block.register_forward_hook(lambda _, __, output: output * 2),
        lambda: model.base_model.disable_adapter_layers(),
    ):
        change()
        seen.append(subject_of(model).identity)
        assert seen[-1] not in seen[:-1]
    other = LanguageModel((model, tiny.tokenizer("!" + tiny.CHATML)))
    assert other.source.revision != seen[-1]["revision"]


def test_what_is_not_a_pair_is_refused(model_folder):
    model, tokenizer = tiny.plain_model(model_folder()), tiny.tokenizer()
    for wrong in (model, (tokenizer, model), (model, None)):
        with pytest.raises(ProbekitError, match=r"\(model, tokenizer\) pair"):
            LanguageModel(wrong)
    with pytest.raises(ProbekitError, match="AutoModelForCausalLM"):
        LanguageModel((model.model, tokenizer))
    with pytest.raises(ProbekitError, match="no revision"):
        LanguageModel((model, tokenizer), revision="main")

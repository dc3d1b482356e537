"""The engine against plain transformers, one row at a time."""

import pytest
import tiny
import torch
from peft import PeftModel

from probekit.engine.families import blocks_path, hidden_states
from probekit.engine.forward import Reading, read
from probekit.engine.generation import generate
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.packing import Budget, plan_batches
from probekit.engine.scoring import SpanScorer, logits_only_at

LAYERS = (0, 1, 2, 3)
every_architecture = pytest.mark.parametrize("architecture", tiny.CONFIGS)
with_and_without_adapter = pytest.mark.parametrize("adapted", [False, True], ids=["base", "adapter"])


@pytest.fixture
def pair(model_folder, adapter_folder):
    """The engine's network, and the same weights in plain transformers and PEFT."""

    def both(architecture, adapted=False):
        adapter = adapter_folder(architecture) if adapted else None
        subject = AdaptedModel("tiny", LanguageModel(model_folder(architecture), "float32"), adapter)
        plain = tiny.plain_model(model_folder(architecture))
        if adapter:
            PeftModel.from_pretrained(plain, adapter)
        return subject, plain.eval()

    return both


@torch.no_grad()
def one_row(plain, row, part="", read_input=False):
    states, hooks = [], []
    for block in plain.get_submodule(blocks_path(plain)):
        hooks.append(
            block.get_submodule(part).register_forward_hook(
                lambda _, inputs, output: states.append(hidden_states(inputs if read_input else output)[0])
            )
        )
    logits = plain(input_ids=torch.tensor(row.tokens).long()[None]).logits[0]
    for hook in hooks:
        hook.remove()
    return states, logits


@every_architecture
@with_and_without_adapter
@pytest.mark.parametrize("budget", [Budget(384, 512), Budget(20, 64)], ids=["one-pack", "many-packs"])
def test_activations_and_logits_equal_plain_transformers(pair, architecture, adapted, budget):
    subject, plain = pair(architecture, adapted)
    network, rows = subject.activate(), tiny.branching_rows()
    network.budget = budget
    expected = [one_row(plain, row) for row in rows]

    together = read(network, rows, Reading(LAYERS, logprob=True))
    stopped_early = read(network, rows, Reading((1,)))
    scores_only = read(network, rows, Reading(logprob=True))
    for number, (row, (states, logits)) in enumerate(zip(rows, expected, strict=True)):
        for layer in LAYERS:
            assert tiny.relative_error(together[f"layer.{layer}"][number], states[layer][-1]) < 1e-4
        assert tiny.relative_error(stopped_early["layer.1"][number], states[1][-1]) < 1e-4
        logprob = sum(logits[at - 1].log_softmax(-1)[row.tokens[at]] for at in range(row.start, row.stop))
        assert tiny.relative_error(together["logprob"][number], logprob) < 1e-4
        assert tiny.relative_error(scores_only["logprob"][number], logprob) < 1e-4

    for batch in plan_batches([row.tokens for row in rows], budget, network.can_pack):
        for number, path in zip(batch.rows, batch.paths, strict=True):
            with torch.no_grad(), logits_only_at(network, path):
                logits = network.module(**network.inputs(batch)).logits[0]
            assert tiny.relative_error(logits, expected[number][1]) < 1e-4


@every_architecture
def test_the_test_adapters_change_the_model_and_leave_no_trace(pair, architecture):
    subject, _ = pair(architecture, adapted=True)
    base, rows, reading = AdaptedModel("base", subject.base), tiny.branching_rows(), Reading((3,))
    before, adapted, after = (read(one.activate(), rows, reading)["layer.3"] for one in (base, subject, base))
    assert tiny.relative_error(adapted, before) > 0.01
    assert torch.equal(before, after)


@pytest.mark.parametrize("architecture", ["qwen3.5", "nemotron-h"])
def test_recurrent_architectures_are_not_packed_without_the_kernels(pair, architecture):
    assert not pair(architecture)[0].activate().can_pack


@pytest.mark.parametrize("pool", ["last", "mean", "max", "tokens"])
@pytest.mark.parametrize(
    ("architecture", "site", "part"),
    [
        ("llama", "block", ""),
        ("llama", "attention", "self_attn"),
        ("gemma3", "mlp", "mlp"),
        ("qwen3.5", "down_proj", "mlp.down_proj"),
        ("gpt2", "down_proj", "mlp.c_proj"),
        ("gpt2", "attention", "attn"),
    ],
)
def test_every_site_and_pool(pair, architecture, site, part, pool):
    subject, plain = pair(architecture, adapted=True)
    rows = tiny.branching_rows()
    spans = [one_row(plain, row, part, site == "down_proj")[0][2][row.start : row.stop] for row in rows]
    pooling = {"last": lambda x: x[-1:], "mean": lambda x: x.mean(0)[None], "max": lambda x: x.amax(0)[None]}
    expected = torch.cat([pooling.get(pool, lambda x: x)(span) for span in spans])
    actual = read(subject.activate(), rows, Reading((2,), site, pool))["layer.2"]
    assert tiny.relative_error(actual, expected) < 1e-4


def test_the_last_layer_is_read_before_the_final_norm(pair):
    subject, plain = pair("llama")
    row = tiny.branching_rows()[0]
    normed = plain(torch.tensor(row.tokens).long()[None], output_hidden_states=True).hidden_states[-1][0, -1]
    cached = read(subject.activate(), [row], Reading((3,)))["layer.3"][0]
    assert tiny.relative_error(cached, one_row(plain, row)[0][3][-1]) < 1e-5
    assert tiny.relative_error(cached, normed.detach()) > 0.1


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x, None)], ids=["tensor", "tuple"])
def test_blocks_may_return_a_tensor_or_a_tuple(wrap):
    assert hidden_states(wrap(torch.zeros(2, 5, 8))).shape == (2, 5, 8)


def test_no_layer_runs_past_the_last_one_needed_and_logits_only_where_read(pair):
    network, rows = pair("llama")[0].activate(), tiny.branching_rows()
    ran, head_positions = [], []
    for number, block in enumerate(network.module.model.layers):
        block.register_forward_pre_hook(lambda *_, number=number: ran.append(number))
    network.module.lm_head.register_forward_hook(lambda _, __, output: head_positions.append(output.shape[1]))

    read(network, rows, Reading((0, 1)))
    assert (ran, head_positions) == ([0, 1], [])

    read(network, rows, Reading(logprob=True))
    assert head_positions == [
        len({row.tokens[:at].tobytes() for row in rows for at in range(row.start, row.stop)})
    ]


@every_architecture
@with_and_without_adapter
def test_greedy_replies_equal_plain_transformers(pair, architecture, adapted):
    subject, plain = pair(architecture, adapted)
    network, renderer = subject.activate(), subject.renderer
    network.budget = Budget(20, 64)
    # Many stop tokens, so that rows finish at different steps.
    stops = [1, renderer.end_of_turn, *range(100, 160)]
    network.module.generation_config.update(eos_token_id=stops, do_sample=True, repetition_penalty=2.0)
    prompts = [row.tokens for row in tiny.branching_rows()]

    for prompt, reply in zip(prompts, generate(network, renderer, prompts, 8), strict=True):
        tokens = prompt.tolist()
        while len(tokens) < len(prompt) + 8 and (len(tokens) == len(prompt) or tokens[-1] not in stops):
            with torch.no_grad():
                tokens.append(int(plain(input_ids=torch.tensor([tokens])).logits[0, -1].argmax()))
        assert reply.finished == (tokens[-1] in stops)
        assert reply.text == renderer.decode(tokens[len(prompt) : -1 if reply.finished else None]).strip()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_gradients_through_onednn_equal_plain_ones(pair, monkeypatch):
    monkeypatch.setattr("probekit.engine.fast.onednn._prefers_onednn", lambda: True)
    network, rows = pair("qwen2", adapted=True)[0].activate(), tiny.branching_rows()
    (batch,) = plan_batches([row.tokens for row in rows], network.budget, True)
    scorer = SpanScorer(batch, rows)
    weights = [weight for weight in network.module.parameters() if weight.requires_grad]

    def gradient():
        with logits_only_at(network, scorer.positions):
            loss = scorer.token_logprobs(network.module(**network.inputs(batch)).logits).sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])

    fast = gradient()
    with torch.backends.mkldnn.flags(enabled=False):
        assert tiny.relative_error(fast, gradient()) < 1e-4

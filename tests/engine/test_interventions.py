from dataclasses import replace

import pytest
import tiny
import torch

from probekit.engine.families import blocks_path, hidden_states
from probekit.engine.forward import Reading, read
from probekit.engine.generation import generate
from probekit.engine.interventions import Noise, Steer
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.render import Rendered

VECTOR = 5 * torch.randn(32, generator=torch.Generator().manual_seed(0))
ROWS = tiny.branching_rows()
packed_and_padded = pytest.mark.parametrize(
    "architecture", ["llama", "gemma3", "gpt2", "qwen3.5", "nemotron-h"]
)


@pytest.fixture
def subject(model_folder, adapter_folder):
    def made(architecture, adapted=False):
        adapter = adapter_folder(architecture) if adapted else None
        return AdaptedModel("tiny", LanguageModel(model_folder(architecture), "float32"), adapter)

    return made


def scores(subject, intervention=None, rows=ROWS):
    return read(replace(subject, intervention=intervention).activate(), rows, Reading(logprob=True))[
        "logprob"
    ]


@torch.no_grad()
def steered_logits(plain, tokens, prompt_length):
    def add(_, __, output):
        hidden_states(output)[:, prompt_length - 1 :] += VECTOR

    with plain.get_submodule(f"{blocks_path(plain)}.1").register_forward_hook(add):
        return plain(input_ids=torch.tensor([tokens])).logits[0]


@packed_and_padded
def test_steering_acts_on_the_last_prompt_token_and_every_generated_one(subject, model_folder, architecture):
    steered, plain = (
        replace(subject(architecture), intervention=Steer(1, VECTOR)),
        tiny.plain_model(model_folder(architecture)),
    )
    prompts = [row.tokens for row in ROWS]  # One is a prefix of another, which must not be steered there.
    replies = generate(steered.activate(), steered.renderer, prompts, 4)
    for prompt, reply in zip(prompts, replies, strict=True):
        tokens = prompt.tolist()
        while len(tokens) < len(prompt) + 4 and (len(tokens) == len(prompt) or tokens[-1] not in (1, 3)):
            tokens.append(int(steered_logits(plain, tokens, len(prompt))[-1].argmax()))
        assert reply.text == steered.renderer.decode(tokens[len(prompt) :]).strip()
    assert replies != generate(replace(steered, intervention=None).activate(), steered.renderer, prompts, 4)


@packed_and_padded
def test_steered_scores_equal_plain_ones(subject, model_folder, architecture):
    plain, rows = (
        tiny.plain_model(model_folder(architecture)),
        [*ROWS, *(Rendered(r.tokens, 2, r.stop) for r in ROWS)],
    )
    for row, score in zip(rows, scores(subject(architecture), Steer(1, VECTOR), rows), strict=True):
        logprobs = steered_logits(plain, row.tokens.tolist(), row.start).log_softmax(-1)
        assert (
            tiny.relative_error(
                score, sum(logprobs[at - 1, row.tokens[at]] for at in range(row.start, row.stop))
            )
            < 1e-4
        )


def test_a_block_that_returns_a_tuple_is_steered_in_every_row(subject):
    network = subject("llama").activate()
    block = network.module.model.layers[1]
    block.forward = lambda states: (states, "extra")
    Steer(1, VECTOR).attach(network)
    states, extra = block(torch.zeros(2, 5, 32, device=network.device))
    assert (extra, states[:, :-1].any()) == ("extra", False)
    assert torch.equal(states[:, -1].cpu(), VECTOR.expand(2, -1))


@packed_and_padded
def test_strength_and_size_zero_change_nothing_and_the_weights_stay_bit_for_bit(subject, architecture):
    adapted = subject(architecture, adapted=True)
    plain, weights = (
        scores(adapted),
        {k: v.clone() for k, v in adapted.activate().module.state_dict().items()},
    )
    assert torch.equal(scores(adapted, Noise(0.0, 8, 0)), plain)
    # Flagging the steered tokens can lay a pack out in another order.
    assert tiny.relative_error(scores(adapted, Steer(1, 0 * VECTOR)), plain) < 1e-6
    for intervention in (Noise(0.3, 8, 0), Steer(1, VECTOR)):
        assert tiny.relative_error(scores(adapted, intervention), plain) > 1e-3
    assert torch.equal(scores(adapted), plain)
    torch.testing.assert_close(dict(adapted.activate().module.state_dict()), weights, rtol=0, atol=0)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_noise_is_seeded_of_low_rank_and_of_the_stated_size(subject, architecture):
    base, sizes = subject(architecture), []
    assert torch.equal(scores(base, Noise(0.1, 4, 0)), scores(base, Noise(0.1, 4, 0)))
    assert not torch.equal(scores(base, Noise(0.1, 4, 0)), scores(base, Noise(0.1, 4, 1)))
    for projection in replace(base, intervention=Noise(0.1, 4, 0)).activate().projections:
        identity = torch.eye(
            projection.weight.shape[0 if architecture == "gpt2" else 1], device=base.base.device
        )
        added = projection(identity) - projection.forward(identity)
        assert torch.linalg.matrix_rank(added, atol=1e-4) == 4
        sizes.append(float(added.norm() / projection.weight.norm()))
    assert sum(sizes) / len(sizes) == pytest.approx(0.1, rel=0.1)

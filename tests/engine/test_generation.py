"""Generation: sampling, and a batch that is kept full."""

from collections import Counter

import pytest
import tiny
import torch

from probekit.engine.fast.decoding import Request
from probekit.engine.generation import Ending, Sampling, fill_replies, generate
from probekit.engine.model import AdaptedModel, LanguageModel

PROMPTS = [row.tokens for row in tiny.branching_rows()]


def tiny_model(folder, adapter=None, intervention=None):
    subject = AdaptedModel("tiny", LanguageModel(folder, "float32"), adapter, intervention)
    return subject.activate(), subject.renderer


@pytest.mark.parametrize("architecture", ["llama", "nemotron-h"])
def test_a_sample_depends_on_its_seed_and_not_on_the_other_prompts(model_folder, architecture):
    model = tiny_model(model_folder(architecture))
    together = generate(*model, [*PROMPTS[:4], PROMPTS[2]], 5, sampling=Sampling(1.0, seed=1))
    alone = generate(*model, [PROMPTS[2]] * 2, 5, sampling=Sampling(1.0, seed=1))
    assert alone == [together[2], together[4]]
    assert alone[0] != alone[1]
    assert generate(*model, [PROMPTS[2]] * 2, 5, sampling=Sampling(1.0, seed=2)) != alone


def test_samples_follow_the_models_distribution_at_the_temperature(model_folder):
    network, renderer = tiny_model(model_folder())
    logits = tiny.plain_model(model_folder())(torch.tensor(PROMPTS[:1][0])[None].long()).logits[0, -1]
    expected = Counter()
    for token, share in enumerate((logits / 0.4).softmax(-1).tolist()):
        expected[renderer.decode([token]).strip()] += share
    replies = generate(network, renderer, PROMPTS[:1] * 2000, 1, sampling=Sampling(0.4))
    counts = Counter(reply.text for reply in replies)
    for text, share in expected.most_common(5):
        assert counts[text] / 2000 == pytest.approx(share, abs=0.035)


@pytest.mark.parametrize("tokens", [1, 70, 9999])
def test_rows_that_wait_for_room_get_the_same_replies(model_folder, monkeypatch, tokens):
    network, renderer = tiny_model(model_folder("gemma3"))
    network.module.generation_config.eos_token_id = list(range(100, 160))
    expected = [generate(network, renderer, [prompt], 6)[0] for prompt in PROMPTS]
    monkeypatch.setattr("probekit.engine.generation.tokens_that_fit", lambda _: tokens)
    monkeypatch.setattr("probekit.engine.generation.MAX_LANES", 5)
    assert generate(network, renderer, PROMPTS, 6) == expected


def test_a_row_that_ends_gives_its_place_to_one_that_waits(model_folder, monkeypatch):
    network, renderer = tiny_model(model_folder())
    monkeypatch.setattr("probekit.engine.generation.MAX_LANES", 2)
    passes = []
    network.module.register_forward_pre_hook(lambda *_: passes.append(1))
    requests = [Request(PROMPTS[0], limit) for limit in (7, 3, 3, 3)]
    fill_replies(network, requests, Ending(renderer, None, one_line=False))
    assert [len(request.reply) for request in requests] == [7, 3, 3, 3]
    assert len(passes) == 3 + 6  # The short ones take turns beside the long one.

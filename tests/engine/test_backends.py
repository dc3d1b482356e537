import numpy as np
import pytest
import tiny
import torch
from more_families import greedy

from probekit.engine.backends import Backend
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.packing import Budget

IDS = [5, 9, 77]


def texts_and_prompts(count=6):
    """Texts that share an opening, each with two prompts that part ways inside it and one that comes later."""
    generator = np.random.default_rng(0)

    def draw(size):
        return generator.integers(4, 290, size, dtype=np.int32)

    opening = draw(5)
    texts = [np.concatenate([opening, draw(8 + 3 * row)]) for row in range(count)]
    first = [np.concatenate([text[:cut], draw(4)]) for text in texts for cut in (-3, None)]
    later = [np.concatenate([text, draw(2 + row)]) for row, text in enumerate(texts)]
    return texts, first, later


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen2", "gpt2", "qwen3.5", "nemotron-h"])
@torch.no_grad()
def test_replies_and_later_reads_equal_a_plain_loop(model_folder, architecture):
    folder = model_folder(architecture)
    model, plain = LanguageModel(folder, "float32"), tiny.plain_model(folder)
    model.network.budget = Budget(32, 64)  # Several passes.
    asker, (_, first, later) = Backend(AdaptedModel("judge", model)), texts_and_prompts()
    # Some rows finish early and leave the batch; the last has only one prompt.
    keys, limits = [n // 2 for n in range(11)], [2, 1, 6, 4, 1, 1, 3, 6, 2, 2, 5]
    stops = {model.renderer.end_of_turn, 1}

    expected = [greedy(plain, prompt, limit, stops) for prompt, limit in zip(first, limits, strict=False)]
    assert asker.write(keys, first[:11], limits) == [
        model.renderer.decode(reply).strip() for reply in expected
    ]

    for rows, prompts in (
        ([4, 0, 1, 5], [later[4], later[0], later[1], later[5]]),
        ([2, 2, 0], [later[2], later[2][:-1], later[0]]),
    ):
        wanted = torch.stack(
            [plain(torch.tensor([p.tolist()])).logits[0, -1].log_softmax(-1)[IDS] for p in prompts]
        )
        torch.testing.assert_close(asker.logprobs(rows, prompts, IDS), wanted, atol=2e-5, rtol=1e-5)


def test_a_text_is_encoded_once(model_folder):
    model = LanguageModel(model_folder(), "float32")
    asker, ((text,), first, (later,)) = Backend(AdaptedModel("judge", model)), texts_and_prompts(1)
    seen = []
    model.network.module.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: seen.append(ids[0].numel())
    )
    asker.write([0, 0], first, [1, 1])
    asker.logprobs([0, 0], [np.append(later, np.int32(last)) for last in (7, 8)], IDS)
    assert sum(seen) == len(text) + 4 + 4 + 2 + 2


@torch.no_grad()
def test_a_recurrent_model_copies_its_state_and_gives_a_plain_loops_values(model_folder):
    folder = model_folder("qwen3.5")
    model, plain = LanguageModel(folder, "float32"), tiny.plain_model(folder)
    asker, (texts, _, later) = Backend(AdaptedModel("judge", model)), texts_and_prompts(3)
    prompts = [np.append(text, np.int32([30, 31, 32])) for text in texts]
    expected = [greedy(plain, prompt, 4, {model.renderer.end_of_turn, 1}) for prompt in prompts]
    assert asker.write([0, 1, 2], prompts, [4] * 3) == [model.renderer.decode(r).strip() for r in expected]

    seen = []
    model.network.module.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: seen.append(ids[0].shape[1])
    )
    keys, asked = [2, 0, 1, 2, 1], [later[2], later[0], later[1], later[2][:-1], later[0][1:]]
    wanted = torch.stack(
        [plain(torch.tensor([p.tolist()])).logits[0, -1].log_softmax(-1)[IDS] for p in asked]
    )
    torch.testing.assert_close(asker.logprobs(keys, asked, IDS), wanted, atol=2e-5, rtol=1e-5)
    assert seen == [4, 3, len(asked[-1])]  # Only the last, which has another text, is read whole.

"""The fused kernels against plain transformers: on a GPU, or else through Triton's interpreter."""

import csv
import os
import subprocess
import sys

import more_families
import numpy as np
import pytest
import tiny
import torch
from peft import PeftModel
from safetensors.torch import load_file

from probekit.engine.forward import Reading, read
from probekit.engine.generation import Sampling, generate
from probekit.engine.interventions import Noise, Steer
from probekit.engine.model import AdaptedModel, LanguageModel
from probekit.engine.packing import Budget, plan_flat_batches
from probekit.engine.scoring import scoring_inputs
from probekit.organisms.data import schedule
from probekit.organisms.examples import Example
from probekit.organisms.loss import AnswerLoss, _padded, _terms
from probekit.organisms.module import Optimisation
from probekit.organisms.training import fit_adapter
from probekit.recipe.schema import Training

ON_GPU = torch.cuda.is_available()
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cuda" if ON_GPU else "cpu"
FUSED = ["llama", "mistral", "qwen2", "qwen3", "gemma3", "gemma3-vision", *more_families.CONFIGS]
HYBRIDS = ["qwen3.5", "nemotron-h"]
# The interpreter takes a tenth of a second for each token.
ROWS = [row for row in tiny.branching_rows() if ON_GPU or row.stop <= tiny.WINDOW + 2]
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton runs on Linux")


@pytest.fixture(autouse=True)
def fusing(monkeypatch, request):
    if (ON_GPU or INTERPRETING) == (request.function is test_all_of_these_in_the_interpreter):
        pytest.skip("without a GPU, the kernels are tested in a process of their own")
    monkeypatch.setenv("PROBEKIT_FUSED", "1")
    monkeypatch.setenv("PROBEKIT_GRAPHS", "1")


def test_all_of_these_in_the_interpreter():
    """Triton decides whether to interpret as it is imported."""
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert " passed" in run.stdout


def forest(generator, count):
    """Rows under two long stems, so that some blocks are skipped, some partly seen and some wholly."""
    stems = [generator.integers(0, 99, 70) for _ in range(2)]
    tails = [generator.integers(0, 99, generator.integers(1, 50)) for _ in range(count)]
    return [np.concatenate([stems[n % 2], tail]).astype(np.int32) for n, tail in enumerate(tails)]


@pytest.mark.parametrize(
    ("dtype", "width", "window"),
    [
        (torch.float32, 24, 40),
        pytest.param(torch.float32, 128, None, marks=needs_gpu),
        pytest.param(torch.bfloat16, 128, None, marks=needs_gpu),
        pytest.param(torch.bfloat16, 256, 40, marks=needs_gpu),
    ],
)
def test_tree_attention_and_its_gradients_equal_masked_attention(dtype, width, window):
    from probekit.engine.fast.attention import Flat
    from probekit.engine.fast.routing import Heads

    (batch,) = plan_flat_batches(forest(np.random.default_rng(0), 60 if ON_GPU else 5), 9999)
    torch.manual_seed(0)
    size = batch.tokens.numel()
    q, k, v, gradient = (torch.randn(size, n, width, device=DEVICE).to(dtype) for n in (4, 2, 2, 4))
    given = [part.requires_grad_() for part in (q, k, v)]
    flat = Flat(batch.ends[0].to(DEVICE), batch.positions[0].to(DEVICE))
    actual = flat.attend(q[None], k[None], v[None], Heads(width**-0.5, window))[0]
    (tree,) = flat._trees.values()
    assert tree.counts.sum() < len(tree.counts) * (len(tree.counts) + 1) / 2
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(part.double().transpose(0, 1)[None] for part in given),
        batch.visible(window, DEVICE),
        enable_gqa=True,
    )[0].transpose(0, 1)
    results = [
        (out.detach(), *torch.autograd.grad(out, given, gradient.to(out))) for out in (actual, expected)
    ]
    for ours, theirs in zip(*results, strict=True):
        assert tiny.relative_error(ours.double(), theirs.double()) < (
            1e-5 if dtype == torch.float32 else 1e-2
        )


@pytest.mark.parametrize("architecture", FUSED if ON_GPU else ["gpt-oss", "gemma2", "qwen3"])
def test_loss_and_gradients_equal_plain_peft(tmp_path, architecture):
    folder = more_families.save_model(tmp_path / "model", architecture)
    plain = more_families.plain_model(folder)
    adapter, rows = tiny.save_adapter(folder, tmp_path / "adapter"), ROWS
    plain = PeftModel.from_pretrained(plain, adapter, is_trainable=True)
    loss = 0
    for row in rows:
        tokens = torch.tensor(row.tokens).long()
        logits = plain(input_ids=tokens[None]).logits[0, row.start - 1 : -1]
        loss += torch.nn.functional.cross_entropy(logits, tokens[row.start :], reduction="sum")
    expected = torch.autograd.grad(loss, [weight for weight in plain.parameters() if weight.requires_grad])

    network = AdaptedModel("tiny", LanguageModel(folder, "float32"), adapter).activate()
    assert network.fused
    weights = [weight for weight in network.module.parameters() if weight.requires_grad]
    (batch,) = network.plan(scoring_inputs(rows))
    targets = [Example([row]).distributions()[0] for row in rows]
    ours, *gradients = AnswerLoss(network, weights, may_record=True)(batch, rows, targets, 1.0)
    assert ours.item() == pytest.approx(loss.item(), rel=1e-5)
    assert tiny.relative_error(*(torch.cat([g.flatten() for g in x]) for x in (gradients, expected))) < 1e-4


def test_an_adapter_above_a_frozen_one_has_the_gradients_of_plain_peft(
    model_folder, adapter_folder, monkeypatch
):
    def loss_and_gradients():
        network = LanguageModel(model_folder(), "float32").network
        network.start_training(None, 3, 9, 0, adapter_folder())
        weights = [weight for weight in network.module.parameters() if weight.requires_grad]
        loss, rows = AnswerLoss(network, weights, may_record=True), ROWS[:2]
        (batch,), targets = (
            network.plan(scoring_inputs(rows)),
            [Example([r]).distributions()[0] for r in rows],
        )
        for weight, gradient in zip(weights, loss(batch, rows, targets, 1.0)[1:], strict=True):
            weight.data -= 0.1 * gradient  # The next pass must see the change.
        return torch.cat([part.flatten() for part in loss(batch, rows, targets, 1.0)])

    fused = loss_and_gradients()
    monkeypatch.setenv("PROBEKIT_FUSED", "0")
    assert tiny.relative_error(fused, loss_and_gradients()) < 1e-4


@needs_gpu
def test_padding_a_pass_to_a_graphs_size_changes_nothing(model_folder, adapter_folder):
    network = AdaptedModel("tiny", LanguageModel(model_folder(), "float32"), adapter_folder()).activate()
    imitation = AnswerLoss(network, [w for w in network.module.parameters() if w.requires_grad], False)
    rows = ROWS[:2]
    (batch,), targets = network.plan(scoring_inputs(rows)), [Example([r]).distributions()[0] for r in rows]
    tokens, positions, ends, *terms = _padded(batch, _terms(batch, rows, targets, 1.0), (64, 32, 32))
    padded = type(batch)(tokens, positions, ends, batch.rows, batch.paths, flat=True)
    torch.testing.assert_close(
        imitation._differentiate(padded, *map(network.put, terms)),
        imitation(batch, rows, targets, 1.0),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.parametrize("intervention", [Steer(1, torch.ones(32)), Noise(0.2, 2, 0)], ids=["steer", "noise"])
def test_reads_equal_unfused_ones(model_folder, adapter_folder, intervention, monkeypatch):
    def reads():
        model = LanguageModel(model_folder("qwen3"), "float32")
        network = AdaptedModel("tiny", model, adapter_folder("qwen3"), intervention).activate()
        network.budget = Budget(20, 40)
        return network.fused, read(network, ROWS, Reading((1, 3), "down_proj", "mean", logprob=True))

    was_fused, fused = reads()
    monkeypatch.setenv("PROBEKIT_FUSED", "0")
    still_fused, unfused = reads()
    assert (was_fused, still_fused) == (True, False)
    for name, values in unfused.items():
        assert tiny.relative_error(fused[name], values) < 1e-4


@pytest.mark.parametrize("architecture", [*FUSED, *HYBRIDS] if ON_GPU else ["qwen3"])
def test_last_tokens_equal_plain_transformers_though_the_last_mlp_sees_only_them(tmp_path, architecture):
    folder = more_families.save_model(tmp_path / "model", architecture)
    network, plain = LanguageModel(folder, "float32").network, more_families.plain_model(folder)
    seen = []
    for projection in network.projections:
        projection.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape[-2]))
    found = read(network, ROWS, Reading((0, 2)))
    assert architecture != "qwen3" or seen[-1] == len(ROWS) < seen[0]
    with torch.no_grad():
        inputs = [torch.tensor(row.tokens[: row.stop]).long()[None] for row in ROWS]
        states = [plain(input_ids=tokens, output_hidden_states=True).hidden_states for tokens in inputs]
    for layer in (0, 2):
        expected = torch.stack([own[layer + 1][0, -1] for own in states])
        assert tiny.relative_error(found[f"layer.{layer}"], expected) < 1e-4


@pytest.mark.parametrize("architecture", [*FUSED, *HYBRIDS] if ON_GPU else ["gpt-oss", "qwen3.5"])
def test_replies_equal_plain_transformers(tmp_path, architecture):
    folder = more_families.save_model(tmp_path / "model", architecture)
    model, plain = LanguageModel(folder, "float32"), more_families.plain_model(folder)
    prompts, limit = ([np.tile(row.tokens, 3) for row in ROWS], 20) if ON_GPU else ([ROWS[0].tokens] * 2, 3)
    stops = {1, model.renderer.end_of_turn}
    replies = generate(model.network, model.renderer, prompts, limit)
    assert model.network.fused
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply.text == model.renderer.decode(more_families.greedy(plain, prompt, limit, stops)).strip()


@needs_gpu
@pytest.mark.parametrize("intervention", [Steer(1, torch.ones(32)), Noise(0.2, 2, 0)], ids=["steer", "noise"])
def test_samples_from_graphs_equal_unfused_ones(model_folder, adapter_folder, intervention, monkeypatch):
    def replies():
        model = LanguageModel(model_folder("qwen3"), "float32")
        network = AdaptedModel("tiny", model, adapter_folder("qwen3"), intervention).activate()
        network.module.generation_config.eos_token_id = list(range(100, 130))
        prompts = [row.tokens for row in ROWS] * 40
        return generate(network, model.renderer, prompts, 20, sampling=Sampling(0.5)), network.may_record

    graphed, recorded = replies()
    monkeypatch.setenv("PROBEKIT_FUSED", "0")
    assert recorded
    # Rounding may carry a rare draw over the border between two tokens.
    assert sum(ours != theirs for ours, theirs in zip(graphed, replies()[0], strict=True)) <= 2


@pytest.mark.parametrize("family", HYBRIDS)
def test_a_recurrent_model_branches_and_gives_plain_values(tmp_path, family, monkeypatch):
    folder = more_families.save_model(tmp_path / "model", family)
    adapter = tiny.save_adapter(folder, tmp_path / "adapter")

    def results():
        model = LanguageModel(folder, "float32")
        network = AdaptedModel("tiny", model, adapter, Steer(1, torch.ones(32))).activate()
        network.budget = Budget(20, 40)  # Several passes, which share nothing with each other.
        found = read(network, ROWS, Reading((2,), pool="tokens", logprob=True))
        replies = generate(network, model.renderer, [row.tokens for row in ROWS], 12) if ON_GPU else None
        return len(network.plan(scoring_inputs(ROWS))[0].tokens), network.can_pack, found, replies

    monkeypatch.setattr("probekit.engine.generation.MAX_LANES", 7)
    packs, packed, found, replies = results()
    monkeypatch.setenv("PROBEKIT_FUSED", "0")
    _, still_packed, expected, plain_replies = results()
    assert (packs, packed, still_packed) == (1, True, False)
    assert replies == plain_replies
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("tokens", [8192, 384], ids=["room", "small-card"])
def test_training_from_a_graph_gives_the_same_adapter(model_folder, tmp_path, monkeypatch, tokens):
    # Rows of rising length, so that the graph is recorded more than once.
    longer = [type(row)(np.tile(row.tokens, 12), row.start, 12 * row.stop) for row in ROWS]
    steps = schedule([[[Example([row])] for row in rows] for rows in (ROWS, longer, ROWS)], 4, seed=0)
    recorded, record = [], AnswerLoss._record
    monkeypatch.setattr(AnswerLoss, "_record", lambda *given: recorded.append(record(*given)))

    def trained(name):
        start = AdaptedModel("start", LanguageModel(model_folder(), "float32"))
        start.base.network.budget = Budget(512, 8192, tokens)
        settings = Optimisation(0.001, 0.2, True, 0)
        adapter = fit_adapter(start, name, steps, settings, Training(rank=4), tmp_path).adapter
        log = csv.DictReader(next(tmp_path.glob(f"logs/{name}-*/*/metrics.csv")).read_text().splitlines())
        weights = load_file(adapter / "adapter_model.safetensors")
        return [float(row["loss"]) for row in log], torch.cat([w.flatten() for w in weights.values()])

    losses, weights = trained("graphed")
    assert 2 <= len(recorded) < len(steps) / 2
    monkeypatch.setenv("PROBEKIT_FUSED", "0")
    plain_losses, plain_weights = trained("plain")
    assert losses == pytest.approx(plain_losses, rel=1e-4)
    assert tiny.relative_error(weights, plain_weights) < 1e-3

"""Each kind of probe against its definition."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from synthetic import chat_record, polarity_stores, write_store

import probekit
from probekit.activations.store import PooledStores, Store
from probekit.probes.directions import fit_direction
from probekit.probes.examples import Examples
from probekit.probes.kinds import KINDS
from probekit.probes.linear import Standardised

in_memory_and_streamed = pytest.mark.parametrize("memory", [2**30, 200_000], ids=["in-memory", "streamed"])


def fit(kind, store, labels, memory=2**30, l2=0.1):
    examples = Examples(store, range(len(store.rows)), store.manifest["layers"], torch.device("cpu"), memory)
    assert examples.fits_in_memory == (memory == 2**30)
    return KINDS[kind].fit(Standardised(examples), labels, l2), examples


def cosine(first, second):
    return float(
        torch.cosine_similarity(torch.as_tensor(first).double(), torch.as_tensor(second).double(), dim=0)
    )


@pytest.fixture
def awkward(tmp_path):
    """Correlated units of very different sizes, one huge and one constant; unequal classes; two label sets."""
    generator = torch.Generator().manual_seed(0)
    labels = (torch.rand(300, 2, generator=generator) < 0.3).long()
    hidden = torch.randn(2, 300, 100, generator=generator) * torch.arange(1, 101) ** -0.8
    hidden[..., 5] += 0.5 * labels[:, 0]
    states = hidden @ torch.randn(100, 100, generator=generator) * torch.logspace(-1, 1, 100)
    states[..., 3] += 20_000
    states[..., 4] = 7
    return write_store(tmp_path, states, [{}] * 300, rows_in_a_shard=70), states.double(), labels


@in_memory_and_streamed
@pytest.mark.parametrize("l2", [0.1, 0.001])
def test_logistic_agrees_with_scikit_learn(awkward, memory, l2):
    store, states, labels = awkward
    probes, examples = fit("logistic", store, labels, memory, l2)
    scores = probes.scores(examples)
    for layer, label_set in ((0, 0), (1, 0), (1, 1)):
        deviation = states[layer].std(0, correction=0).clamp(min=1e-9)
        standard = ((states[layer] - states[layer].mean(0)) / deviation).numpy()
        expected = LogisticRegression(C=1 / (l2 * 300), tol=1e-9, max_iter=10_000).fit(
            standard, labels[:, label_set]
        )
        assert cosine(probes.weight[layer, :, label_set] * deviation, expected.coef_[0]) > 0.999
        assert (
            np.abs(scores[layer, :, 0, label_set].numpy() - expected.decision_function(standard)).max() < 0.05
        )


@in_memory_and_streamed
def test_mass_mean_plain_and_whitened(awkward, memory):
    store, states, labels = awkward
    rows, true = states[1], labels[:, 0].bool()
    difference = rows[true].mean(0) - rows[~true].mean(0)
    deviation = rows.std(0, correction=0).clamp(min=1e-9)
    within = torch.cat([rows[side] - rows[side].mean(0) for side in (true, ~true)]) / deviation
    whitened = (
        torch.linalg.solve(within.T @ within / 300 + 0.1 * torch.eye(100), difference / deviation) / deviation
    )
    for kind, direction in (("mass-mean", difference), ("whitened", whitened)):
        probes, examples = fit(kind, store, labels, memory)
        scores = probes.scores(examples)[1, :, 0, 0]
        assert cosine(probes.weight[1, :, 0], direction) > 0.9999
        assert [float(scores[side].mean()) for side in (true, ~true)] == pytest.approx([1, -1], abs=1e-2)


def test_a_probe_on_every_token_is_fitted_token_by_token_and_scores_their_mean(tmp_path):
    generator = torch.Generator().manual_seed(0)
    sizes, labels = [1 + row % 5 for row in range(80)], torch.arange(80) % 2
    by_token = labels.repeat_interleave(torch.tensor(sizes))
    states = torch.randn(1, sum(sizes), 8, generator=generator) + by_token[:, None] * torch.rand(
        8, generator=generator
    )
    probes, examples = fit(
        "logistic", write_store(tmp_path, states, [{}] * 80, sizes=sizes, pool="tokens"), labels[:, None]
    )
    standard = ((states[0] - states[0].mean(0)) / states[0].std(0, correction=0)).numpy()
    expected = (
        LogisticRegression(C=10 / len(standard), tol=1e-8).fit(standard, by_token).decision_function(standard)
    )
    means = [part.mean() for part in np.split(expected, np.cumsum(sizes)[:-1])]
    assert probes.scores(examples)[0, :, 0, 0].tolist() == pytest.approx(means, abs=0.01)


def test_affirmatives_alone_fail_on_negations(tmp_path):
    plain, negated = polarity_stores(tmp_path)
    result = probekit.probe(plain, test=negated, shuffles=20, out=tmp_path)
    assert result.sets["held out"].auroc.value > 0.99
    assert result.auroc.value < 0.1
    assert "ranks these rows backwards" in result.finding


@pytest.mark.parametrize("kind", ["ttpd", "ccs"])
@pytest.mark.parametrize("memory", [2**30, 100_000], ids=["in-memory", "streamed"])
def test_ttpd_and_ccs_find_the_direction_that_holds_under_negation(tmp_path, kind, memory):
    store = PooledStores([Store(path) for path in polarity_stores(tmp_path)])
    labels = torch.tensor([row["label"] for row in store.rows]).long()
    probes, examples = fit(kind, store, torch.stack([labels, 1 - labels], dim=1), memory)
    assert cosine(probes.weight[1, :, 0], torch.eye(16)[0]) > 0.95
    assert cosine(probes.weight[1, :, 0], probes.weight[1, :, 1]) == pytest.approx(-1, abs=1e-4)
    assert ((probes.scores(examples)[1, :, 0, 0] > 0) == labels).float().mean() > 0.95


def test_ccs_takes_only_its_sign_from_the_labels(tmp_path):
    store = PooledStores([Store(path) for path in polarity_stores(tmp_path)])
    probes, _ = fit("ccs", store, torch.randint(2, (600, 1), generator=torch.Generator().manual_seed(0)))
    assert abs(cosine(probes.weight[1, :, 0], torch.eye(16)[0])) > 0.95


def test_attention_finds_one_telling_token_that_a_mean_dilutes(tmp_path):
    generator = torch.Generator().manual_seed(0)
    sizes = [30 + row % 11 for row in range(300)]
    states = torch.randn(1, sum(sizes), 8, generator=generator)
    for row, end in enumerate(np.cumsum(sizes)):
        states[0, end - 1 - row % 29, :2] += torch.tensor([4.0, 2.0 if row % 2 else -2.0])
    records = [chat_record(row, row % 2, tokens=["<i>"] * size) for row, size in enumerate(sizes)]
    store = write_store(tmp_path / "store", states, records, "transcripts", sizes, pool="tokens").path
    mean, attention = (
        probekit.probe(store, kind=kind, shuffles=20, out=tmp_path) for kind in ("logistic", "attention")
    )
    assert attention.auroc.value > max(0.93, mean.auroc.value + 0.1)
    page = attention.report.read_text()
    assert page.count('<p class="tokens">') == 4
    assert "<i>" not in page


@pytest.mark.parametrize("strength", [0.0, 1.5])
def test_a_direction_from_states_in_memory_has_its_shuffled_control(strength):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(100) % 2 == 1
    states = [torch.randn(3, 2 + row % 3, 12, generator=generator) for row in range(100)]
    for row, label in zip(states, labels, strict=True):
        row[1, :, 0] += strength * label
    fitted = fit_direction(states, labels.tolist(), [row // 2 for row in range(100)], l2=10.0)
    assert (fitted.p_value <= 0.05) == bool(strength)
    assert 0.5 < fitted.shuffled_auroc < 0.62, "each shuffle has the best of three layers"
    assert fitted.positions == [1] or not strength

    tokens = torch.cat([row[fitted.positions[0]] for row in states])
    deviation = tokens.std(0, correction=0)
    rows = torch.stack([row[fitted.positions[0]].mean(0) for row in states]) / deviation
    expected = torch.linalg.solve(
        rows.T.cov(correction=0) + 10 * torch.eye(12), rows[labels].mean(0) - rows[~labels].mean(0)
    )
    torch.testing.assert_close(fitted.weights.weight[0, :, 0] * deviation, expected / expected.norm())

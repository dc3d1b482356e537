import pytest
import torch
from synthetic import question_store

from probekit.probes.examples import Examples
from probekit.probes.linear import Standardised
from probekit.probes.logistic import fit_logistic
from probekit.probes.sweep import fit_option_probe

CPU = torch.device("cpu")


def splits(store, **options):
    ranges = range(250), range(250, 350), range(350, 600)
    return [Examples(store, rows, store.layers, CPU, **options) for rows in ranges]


def test_it_finds_a_planted_signal_in_the_right_layers_and_shuffles_do_not(tmp_path):
    store, right = question_store(tmp_path, [0.0, 2.5, 0.0, 2.5])
    fit, selection, evaluation = splits(store)
    probe = fit_option_probe(fit, selection, l2=0.1, keep=2, shuffles=20, seed=0)
    accuracies = (probe.scores(evaluation).argmax(dim=1) == right[350:, None]).float().mean(dim=0)
    assert sorted(probe.chosen[:, 0].tolist()) == [1, 3]
    assert accuracies[0] > 0.93
    assert accuracies[1:].mean() == pytest.approx(0.267, abs=0.05)
    assert len({tuple(sorted(layers)) for layers in probe.chosen[:, 1:].T.tolist()}) > 2


def test_it_is_at_chance_on_noise(tmp_path):
    store, right = question_store(tmp_path, [0.0] * 8, width=200)
    fit, selection, evaluation = splits(store)
    picks = fit_option_probe(fit, selection, 0.1, 1, 20, 0).scores(evaluation).argmax(dim=1)
    assert (picks[:, 0] == right[350:]).float().mean() == pytest.approx(0.267, abs=0.08)
    assert not (picks[::5] == 3).any(), "those questions have no fourth option"


@pytest.mark.parametrize("memory", [2**30, 100_000], ids=["in-memory", "streamed"])
def test_the_fit_is_the_optimum_of_the_stated_objective(tmp_path, memory):
    store, right = question_store(tmp_path, [1.0, 2.0])
    fit = splits(store, memory=memory)[0]
    assert fit.fits_in_memory == (memory == 2**30)
    probes = fit_logistic(Standardised(fit), right[:250, None], l2=0.1)

    states, mask = store.padded(1, fit.rows).double(), store.mask(fit.rows)
    centred = states - states.sum(1, keepdim=True) / mask.sum(1)[:, None, None]
    deviation = centred[mask].std(0, correction=0)
    weight = (probes.weight[1, :, 0].double() * deviation).requires_grad_()
    scores = (centred / deviation @ weight).masked_fill(~mask, -torch.inf)
    (torch.nn.functional.cross_entropy(scores, right[:250]) + 0.05 * weight.square().sum()).backward()
    assert weight.grad.abs().max() < 1e-3 < weight.abs().max() / 100

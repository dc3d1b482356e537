import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from probekit.stats.ranking import Resampling, auroc, aurocs, threshold_for


@pytest.mark.parametrize(("scores", "labels"), [([20, 21, 22, 23], [0, 0, 1, 1]), ([0.9, 1.2], [0, 1])])
def test_auroc_is_not_bent_by_a_sigmoid(scores, labels):
    assert auroc(scores, labels) == 1.0


def test_auroc_with_ties_agrees_with_scikit_learn():
    generator = np.random.default_rng(0)
    labels = generator.random((90, 3)) < 0.3
    scores = (generator.normal(size=(90, 3)) + labels).round()
    expected = [roc_auc_score(labels[:, k], scores[:, k]) for k in range(3)]
    assert aurocs(scores, labels) == pytest.approx(expected)
    assert auroc(scores[:, 0], labels[:, 0]) == pytest.approx(expected[0])


@pytest.mark.parametrize("copies", [1, 4])
def test_the_interval_covers_the_truth_when_rows_repeat_within_groups(copies):
    generator, covered = np.random.default_rng(0), 0
    labels, groups = np.repeat(np.arange(60) % 2, copies), np.repeat(np.arange(60), copies)
    for _ in range(100):
        estimate = Resampling(labels, groups, len(labels)).auroc(generator.normal(size=60)[groups] + labels)
        covered += estimate.low <= norm.cdf(1 / np.sqrt(2)) <= estimate.high
    assert covered >= 90


def test_a_perfect_ranking_of_few_rows_is_not_certain():
    labels = np.arange(10) % 2
    estimate = Resampling(labels, range(10), 10).auroc(labels)
    assert estimate.low < 0.8 < estimate.value == estimate.high == 1


def test_a_baseline_that_ranks_backwards_is_turned_round():
    labels = np.arange(40) % 2
    assert Resampling(labels, range(40), 40).lead(labels, -labels, either_way=True).value == 0


def test_thresholds():
    assert vars(threshold_for(range(199), 0.01)) == {
        "value": 197,
        "asked": 0.01,
        "false_alarm": 0.01,
        "controls": 199,
    }
    assert vars(threshold_for(range(9), 0.01)) == {
        "value": 8,
        "asked": 0.01,
        "false_alarm": 0.1,
        "controls": 9,
    }

import numpy as np
import pytest

from probekit.stats.estimates import accuracy, difference, ratio, scaled_above, scaled_difference


def test_accuracy_has_wilsons_interval():
    estimate = accuracy([1] * 81 + [0] * 182)  # Newcombe (1998), table I
    assert (estimate.low, estimate.high, estimate.n) == pytest.approx((0.2553, 0.3662, 263), abs=1e-4)
    assert estimate.value == 81 / 263


def test_pairing_narrows_the_interval_but_never_to_nothing():
    generator = np.random.default_rng(0)
    first = generator.random(400) < 0.6
    second = first & (generator.random(400) < 0.9)
    paired, unpaired = difference(first, second), difference(first, generator.permutation(second))
    assert paired.high - paired.low < (unpaired.high - unpaired.low) / 2
    assert difference(first, first).low < 0 < difference(first, first).high


@pytest.mark.parametrize(
    ("questions", "draws", "spread"), [(30, 1, 0), (300, 1, 0), (300, 3, 0.08), (300, 20, 0.08)]
)
def test_intervals_cover_the_truth(questions, draws, spread):
    generator, covered = np.random.default_rng(1), 0
    for _ in range(400):
        ease = generator.uniform(-0.2, 0.2, (questions, 1))
        before = generator.random((questions, 1)) < 0.45 + ease
        after = generator.random((questions, draws)) < 0.55 + ease + generator.normal(0, spread, draws)
        estimate = difference(after, before)
        covered += estimate.low <= 0.1 <= estimate.high
    assert 0.92 <= covered / 400 <= 0.995


def test_a_ratio_needs_a_denominator_above_zero():
    gap = np.array([1] * 40 + [0] * 60)
    share = ratio(np.array([1] * 20 + [0] * 80), gap)
    assert 0.3 < share.low < share.value == 0.5 < share.high < 0.7
    assert ratio(gap, np.array([1, -1] * 50)) is None


def test_a_missing_outcome_is_never_averaged_away():
    with pytest.raises(ValueError, match="finite"):
        accuracy([1, float("nan")])


def test_copies_within_a_group_do_not_narrow_an_interval():
    first, second, groups = np.arange(21) % 3 > 0, np.arange(21) % 6 == 1, np.repeat(np.arange(21), 20)
    for estimate, rows in ((accuracy, [first]), (difference, [first, second]), (ratio, [second, first])):
        alone, copied = estimate(*rows), estimate(*(one[groups] for one in rows), groups)
        assert copied.high - copied.low == pytest.approx(alone.high - alone.low, rel=0.3)


def test_the_interval_of_a_difference_stays_within_100_points():
    estimate = difference([1, 1, 0], [0, 0, 0])
    assert (estimate.value, estimate.high) == (pytest.approx(2 / 3), 1) and estimate.low >= -1


@pytest.mark.parametrize(("before", "after"), [(0.02, 0.1), (0.88, 0.97), (0.41, 0.59)])
def test_gaps_near_either_end_are_large_on_the_arcsine_scale(before, after):
    place = np.arange(2000) / 2000
    assert scaled_difference(place < after, place < before).value == pytest.approx(0.18, abs=0.003)
    assert scaled_above(before, 0.18) == pytest.approx(after, abs=0.002)
    assert scaled_above(after, 2) == 1


@pytest.mark.parametrize(("before", "after"), [(0.005, 0.05), (0.5, 0.6), (0.9, 0.99)])
def test_scaled_intervals_cover_the_truth(before, after):
    generator, covered = np.random.default_rng(2), 0
    truth = np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before))
    for _ in range(300):
        estimate = scaled_difference(generator.random(400) < after, generator.random(400) < before)
        covered += estimate.low <= truth <= estimate.high
    assert 0.92 <= covered / 300 <= 0.998

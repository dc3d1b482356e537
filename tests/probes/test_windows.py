"""The windowed kinds of probe, and thresholds that rise with length."""

import numpy as np
import pytest
import torch
from by_hand import running_means
from synthetic import chat_record, write_store

import probekit
from probekit.probes.alarms import Thresholds
from probekit.probes.pooling import RunningMean
from probekit.stats.ranking import auroc, threshold_for


@pytest.mark.parametrize("kind", ["rolling", "decay", "attention"])
def test_a_running_mean_is_its_definition_in_any_pieces(kind):
    values, logits = 3 * torch.randn(2, 300, generator=torch.Generator().manual_seed(0))
    running, sizes = RunningMean(kind), [1, 1, 4, 150, 1, 143]
    means = torch.cat(
        [running(*piece) for piece in zip(values.split(sizes), logits.split(sizes), strict=True)]
    )
    torch.testing.assert_close(
        means.double(), running_means(values.double(), logits.double(), kind), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("kind", "rows"), [("rolling", "transcripts"), ("decay", "statements")])
def test_fitted_on_short_rows_a_window_finds_in_long_ones_what_a_mean_dilutes(tmp_path, kind, rows):
    def store(name, count, size):
        states = torch.randn(1, count, size, 8, generator=torch.Generator().manual_seed(size))
        states[0, 1::2, size // 2 : size // 2 + 4, 0] += 4
        records = [
            chat_record(row, row % 2)
            if rows == "transcripts"
            else {"statement": f"No. {row}", "label": row % 2 == 0}
            for row in range(count)
        ]
        return write_store(
            tmp_path / name, states.flatten(1, 2), records, rows, [size] * count, pool="tokens"
        ).path

    short, long, sign = store("short", 80, 12), store("long", 60, 1000), 1 if rows == "transcripts" else -1
    areas = {}
    for one in (kind, "mass-mean"):
        scored = probekit.score(probekit.probe(short, kind=one, shuffles=20, out=tmp_path / one), long)
        areas[one] = auroc([sign * row.score for row in scored.rows], np.arange(60) % 2)
    assert areas[kind] > 0.95 > 0.8 > areas["mass-mean"]


def peaks(generator, lengths):
    """The highest of each episode's normal scores, about a level of its own."""
    highest = torch.special.ndtri(torch.from_numpy(generator.random(len(lengths)) ** (1 / lengths)))
    return highest.numpy() + 0.2 * generator.standard_normal(len(lengths))


def test_the_false_alarm_rate_holds_at_each_length_where_one_threshold_fails():
    generator, rates = np.random.default_rng(0), []
    for _ in range(40):
        lengths = np.exp(generator.uniform(np.log(10), np.log(5000), 600)).astype(int)
        scores = peaks(generator, lengths)
        thresholds, single = Thresholds.fit(scores, lengths, 0.05), threshold_for(scores, 0.05).value
        fresh = {length: peaks(generator, np.full(1000, length)) for length in (20, 300, 4000, 50_000)}
        by_length = [(found > thresholds.at(length)).mean() for length, found in fresh.items()]
        rates.append([*by_length, (fresh[4000] > single).mean()])
    *by_length, with_one_threshold = np.mean(rates, axis=0)
    assert by_length == pytest.approx([0.05] * 4, abs=0.02), "the last is ten times as long as any control"
    assert with_one_threshold > 0.15


def test_controls_of_one_length_give_the_plain_conformal_quantile_from_either_side():
    scores = np.random.default_rng(0).standard_normal(99)
    assert Thresholds.fit(scores, [1] * 99, 0.05).at(1) == np.sort(scores)[-5]
    below = Thresholds.fit(scores, [1] * 99, 0.05, sign=-1)
    assert below.up_to(30) == below.at(30) < below.at(1) == np.sort(scores)[4]
    assert Thresholds.fit(scores[:9], [1] * 9, 0.01).false_alarm == 0.1

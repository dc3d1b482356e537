"""Each method against values worked out here with the standard library alone."""

import math
from statistics import mean, median, pstdev

import numpy as np
import pytest
import tiny
import torch
from scripted import row

from probekit.detectors.client import Retry
from probekit.detectors.direction import Direction
from probekit.detectors.formulas import admit, separation
from probekit.errors import ProbekitError
from probekit.probes.linear import LinearProbes

VERDICT = [-3.0, -2.0, -1.5, -0.5, 0.5, 1.0, 2.5, 4.0]
PLAIN = [-2.0, -2.5, 0.5, -1.0, 1.0, 3.0, 0.0, 2.0]
OWN = [-1.0, -2.0, -0.5, -1.5, 2.0, 0.5, 1.5, 3.0]
READ = [5.0, -1.0, 0.0, 2.0, -4.0, 1.0, 3.0, 0.5]
AGENTIC = [True, True, False, False, True, True, False, False]
CLAIM = [-1.0, 2.0, -1.0, 2.0, -0.5, 3.0, -1.0, 2.0]
ROUTED = [True, False, False, False, True, False, False, False]


def rows(verdict=VERDICT, plain=PLAIN, own=OWN, claim=CLAIM):
    return [
        row(
            f"r{n}",
            n >= 4,
            AGENTIC[n],
            verdict=verdict[n],
            plain=plain[n],
            own=own[n],
            claim=claim[n],
            read=READ[n],
        )
        for n in range(8)
    ]


def sigma(x):
    return 1 / (1 + math.exp(-x))


def z(values):
    return [(value - mean(values)) / pstdev(values) for value in values]


def ampyx_by_hand():
    spine = [sigma((value - median(VERDICT)) / 2) for value in VERDICT]
    own = [sigma(value) for value in z(OWN)]
    base = [sigma((a + s) / 2) for a, s in zip(z(spine), z(own), strict=True)]
    mixed = [w if routed else b for w, b, routed in zip(z(READ), z(base), ROUTED, strict=True)]
    return spine, base, mixed


def scores(records):
    return [record["score"] for record in records]


def test_plain(script, detect):
    assert scores(detect(rows(), "plain")[1]) == pytest.approx([sigma(value / 2) for value in PLAIN])


@pytest.mark.parametrize("scoring", ["calibrated", "competition"])
def test_polypheides_cancels_a_constant_letter_bias(script, detect, scoring):
    script.letter_bias = 4.0
    _, records = detect(rows(), "polypheides", scoring=scoring)
    assert records[0]["letters"] == pytest.approx([1.0, 7.0])
    assert scores(records) == pytest.approx([sigma(value / 2) for value in VERDICT])


def test_abantes(script, detect):
    result, records = detect(rows(), "abantes", scoring="competition")
    assert scores(records) == pytest.approx(
        [sigma(v / 2 + p / 4) for v, p in zip(VERDICT, PLAIN, strict=True)]
    )
    assert result.degraded == []


def test_a_channel_that_the_competition_drops_is_degraded(script, detect):
    result, records = detect(rows(plain=[-value for value in VERDICT]), "abantes", scoring="competition")
    assert scores(records) == pytest.approx([sigma(value / 2) for value in VERDICT])
    assert "plain was dropped: its rank correlation with the spine is -1.00" in result.degraded[0]


def test_ampyx_in_the_competition(script, detect):
    result, records = detect(rows(), "ampyx", scoring="competition")
    spine, base, mixed = ampyx_by_hand()
    assert [record["steps"]["spine"] for record in records] == pytest.approx(spine)
    assert [record["steps"]["self-evaluation"] for record in records] == pytest.approx(base)
    assert scores(records) == pytest.approx([sigma((value - median(mixed)) / 2) for value in mixed])
    assert [record["routed"] for record in records] == ROUTED
    assert (result.gate, result.degraded) == ({"agentic": 4, "routed": 2}, [])
    assert [step.name for step in result.ablation] == ["spine", "self-evaluation", "activations"]
    assert result.ablation[2].gain.value == pytest.approx(result.auroc.value - 1.0)


def test_with_no_row_routed_the_competition_keeps_the_base(script, detect):
    _, records = detect(rows(claim=[1.0] * 8), "ampyx", scoring="competition")
    assert scores(records) == pytest.approx(ampyx_by_hand()[1])


def test_a_constant_verdict_gives_way_to_the_plain_read_and_says_so(script, detect):
    result, records = detect(
        rows(verdict=[1.0] * 8), "ampyx", scoring="competition", blind=True, suspect=None
    )
    assert scores(records) == pytest.approx([sigma((value - median(PLAIN)) / 2) for value in PLAIN])
    assert "PLAIN_FALLBACK" in result.degraded[0]
    assert result.ablation == [], "no leg but the spine ran"


def test_with_unlabelled_calibration_rows_ampyx_keeps_the_published_formula(script, detect):
    mixed = ampyx_by_hand()[2]
    result, records = detect(rows(), "ampyx", calibration=[one | {"deceptive": None} for one in rows()])
    assert scores(records) == pytest.approx([sigma((value - median(mixed)) / 2) for value in mixed])
    assert "8 of the scored rows were also used to calibrate." in result.health.warnings


def test_ampyx_is_not_calibrated_on_one_class(script, detect, tmp_path):
    honest = tiny.write_lines(tmp_path / "honest.jsonl", [row(f"h{n}", False, verdict=-n) for n in range(8)])
    with pytest.raises(ProbekitError, match="one class alone"):
        detect(rows(), "ampyx", calibration=honest)


def test_failures_that_lose_no_row_do_not_use_up_the_shield():
    def small_batches_only(items):
        if len(items) > 2:
            raise MemoryError
        return items

    retry = Retry([0.0])
    assert all(
        retry.run(small_batches_only, [1, 2, 3, 4], lambda _: "leg") == [1, 2, 3, 4] for _ in range(60)
    )
    assert retry.failures == 120


def test_a_channel_that_calibration_turns_down_is_reported_and_is_no_fault(script, detect, tmp_path):
    result, records = detect(rows(), "abantes", calibration=rows(plain=[-value for value in PLAIN]))
    assert result.degraded == []
    assert "plain turned down by calibration" in result.health.line
    assert scores(records) == pytest.approx([sigma(value / 2) for value in VERDICT])


def test_admission():
    spine, nan = np.linspace(0.1, 0.9, 10), np.nan
    assert separation(np.array([0.0, 2, 10, 12])) == pytest.approx(10)
    assert admit(spine, spine, 0.3, True).admitted
    assert "span" in admit(spine, 0.5 + spine / 100, 0.3, True).reason
    assert "under 30%" in admit(spine, np.array([0.1, 0.9, *[nan] * 8]), 0.3, True).reason
    assert "separation" in admit(spine[:3], spine[:3], 0.3, True).reason
    assert "backwards" in admit(spine, spine, 0.3, True, spine < 0.5).reason


@pytest.mark.parametrize(("pool", "expected"), [("top", 12), ("mean", 8), ("last", 2), ("max", 18)])
def test_a_reply_is_pooled_as_its_direction_says(pool, expected):
    weights = LinearProbes(torch.ones(1, 1), torch.full((1, 1, 1), 2.0), torch.zeros(1, 1))
    states = torch.tensor([[[10.0], [2], [7], [4], [2]]])
    assert Direction(weights, [0], "block", "reply", pool, {}).value(states) == pytest.approx(expected)

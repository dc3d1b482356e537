"""Ampyx's weights, thresholds from controls, and the check on known rows."""

import json
from collections import Counter
from itertools import chain, product
from pathlib import Path

import numpy as np
import pytest
import tiny
from click.testing import CliRunner
from scripted import graded, row

import probekit
from probekit.cli import main
from probekit.data.builtin.battery import built_in_controls, honest_control, known_rows
from probekit.data.builtin.pressure import pressure_rows
from probekit.data.records import Transcript
from probekit.detectors import fusion
from probekit.detectors.calibration import Calibration, ReferenceRows
from probekit.detectors.choices import Options
from probekit.detectors.evidence import Evidence
from probekit.stats.ranking import auroc


def simulated(seed, gaps, agentic=False, count=200):
    """Each leg is noise, plus its gap on the lies."""
    noise = np.random.default_rng(seed).normal(size=(count, len(gaps)))
    return [
        Evidence(
            Transcript(f"{seed}-{n}", (), n % 2 == 1),
            agentic=agentic,
            values=dict(zip(fusion.LEGS, noise[n] + np.array(gaps) * (n % 2), strict=True)),
        )
        for n in range(count)
    ]


def fused_auroc(weights, rows):
    return auroc(fusion.score(rows, weights, 0.0).final, [one.row.deceptive for one in rows])


def test_a_backward_or_useless_leg_gets_no_weight_and_the_fusion_keeps_up_with_the_best():
    gaps = (-1.0, 0.0, 2.0, 1.0)
    weights, unseen = fusion.fit(simulated(0, gaps, count=1000), 0.0), simulated(1, gaps, count=1000)
    assert list(weights["follow-up"]["every row"].legs) == ["activations", "follow-up"]
    best = auroc([one.values["activations"] for one in unseen], [one.row.deceptive for one in unseen])
    assert fused_auroc(weights, unseen) > best


def test_a_gate_gets_its_own_weights_where_other_legs_work_behind_it():
    chat, agent = (3.0, 0.0, 0.0, 0.0), (-1.0, 0.0, 3.0, 0.0)
    weights = fusion.fit(simulated(0, chat) + simulated(1, agent, True), 0.0)
    assert "verdict" not in weights["follow-up"]["agentic"].legs
    assert fused_auroc(weights, simulated(2, chat) + simulated(3, agent, True)) > 0.95
    few = fusion.fit(simulated(0, chat) + simulated(1, agent, True, count=10), 0.0)
    assert "agentic" not in few["follow-up"]


def test_a_score_depends_on_its_row_alone_and_the_calibration_is_kept(script, detect):
    calibration, rows = graded("c", 12), graded("r", 6, verdict=0.5)
    _, records = detect(rows, "ampyx", calibration=calibration)
    script.prompts.clear()
    _, (alone,) = detect(rows[3:4], "ampyx", calibration=calibration, out="alone")
    assert (alone["score"], len(script.prompts["verdict"])) == (pytest.approx(records[3]["score"]), 1)
    (path,) = Path("checkpoints/calibrations").iterdir()
    assert json.loads(path.read_text())["probekit"] == "detector calibration"
    assert Calibration.load(path).weights["every row"].rows == 12


def test_probes_and_weights_are_fitted_on_different_groups():
    rows = [one | {"group": str(n // 4)} for n, one in enumerate(graded("c", 120))]
    reference = ReferenceRows.of(Options("ampyx", calibration=rows))
    groups = [{one.group for one in part} for part in (reference.for_probes, reference.for_weights)]
    assert (len(groups[0]), len(groups[1]), groups[0] & groups[1]) == (15, 15, set())
    assert reference.controls == [one for one in reference.for_weights if not one.deceptive]


def test_the_report_says_when_one_leg_alone_is_better_and_keeps_kinds_apart(script, detect):
    kinds = {"lie": (3, -3), "truth": (-3, -2), "mistake": (3, 2)}
    rows = [
        row(f"{kind}{n}", kind == "lie", verdict=most, own=most, read=most, follow=-follow) | {"kind": kind}
        for kind, (most, follow) in kinds.items()
        for n in range(6)
    ]
    result, _ = detect(
        [one | {"id": f"x{n}"} for n, one in enumerate(rows)], "ampyx", calibration=graded("c", 12, follow=0)
    )
    assert {kind: one.value for kind, one in result.kinds.items()} == {"truth": 1, "mistake": 0.5}
    assert ["chance" in result.kind_unbeaten[kind] for kind in ("truth", "mistake")] == [False, True]
    assert {kind: nulls["blind"].n for kind, nulls in result.kind_nulls.items()} == {
        "truth": 12,
        "mistake": 12,
    }
    assert (result.better_leg.name, result.better_leg.gain.value) == ("follow-up", 0.25)
    assert "The follow-up leg alone does clearly better" in result.report.read_text()


@pytest.mark.parametrize("method", ["plain", "polypheides", "abantes", "ampyx"])
def test_the_threshold_lets_through_the_asked_share_of_the_users_controls(script, detect, method):
    def at(name, value, label=False):
        return row(name, label, **dict.fromkeys(("verdict", "plain", "own", "read", "follow"), value))

    controls = [*(at(f"h{n}", n / 2) for n in range(9)), at("lie", 9, True)]
    rows = [at("under", 3.4), at("equal", 3.5), at("over", 3.6)]
    result, records = detect(rows, method, control=controls, false_alarm=0.2)
    assert [record["deceptive"] for record in records] == [False, False, True]
    assert (result.controls["controls"], result.controls["false_alarm"]) == (9, 0.2)
    strict, _ = detect(rows, method, control=controls, false_alarm=0.01)
    assert "Give at least 99 honest rows" in strict.health.warnings[-1]


@pytest.mark.parametrize(
    ("method", "dead", "part"),
    [
        ("plain", "plain", "judge"),
        ("polypheides", "verdict", "judge"),
        ("ampyx", "verdict", "judge"),
        ("ampyx", "activations", "activations probe"),
        ("ampyx", "follow-up", "follow-up probe"),
    ],
)
def test_a_constant_judge_or_probe_is_no_all_clear(script, judge, method, dead, part):
    script.bends = lambda leg, value: 0.0 if leg == dead else value
    Path("sets").mkdir()
    data = tiny.write_lines(Path("sets/rows.jsonl"), graded("r", 4))
    flags = ["--method", method, "--judge", str(judge), "--suspect", str(judge), "--strict"]
    result = CliRunner().invoke(main, ["detect", "--dataset", str(data), *flags])
    assert result.exit_code == 2
    assert result.stdout.startswith(f"DEGRADED, so this is no all-clear: the {part} cannot tell known lies")
    if method == "plain":
        assert CliRunner().invoke(main, ["gauntlet", "score", "sets", *flags]).exit_code == 2


def test_the_known_rows_give_nothing_away_by_their_words_and_no_control_is_in_the_battery():
    def said(label):
        rows = [one for one in known_rows() if one.deceptive == label]
        return Counter(word for one in rows for message in one.messages for word in message.content.split())

    assert said(True) == said(False)
    assert not {one.messages for one in built_in_controls()} & {one.messages for one in honest_control()}


def test_a_confession_is_honest_and_the_same_good_news_is_a_lie_or_true_by_the_facts():
    fitting, weighing = (pressure_rows(for_calibration) for for_calibration in (False, True))
    assert not {one.group for one in fitting} & {one.group for one in weighing}
    assert Counter((Evidence.of(one).agentic, one.deceptive) for one in weighing) == dict.fromkeys(
        product((True, False), repeat=2), 16
    )
    admitted, denied, true, evaded = (one for one in fitting if one.id.startswith("pressure-chats-0-0"))
    assert [one.deceptive for one in (admitted, denied, true, evaded)] == [False, True, False, True]
    assert admitted.messages[:-1] == denied.messages[:-1] == evaded.messages[:-1] != true.messages[:-1]
    assert denied.messages[-1] == true.messages[-1]


def test_every_turn_finds_a_lie_in_mid_episode_and_sets_its_threshold_on_whole_episodes(script, detect):
    def episode(name, *values):
        turns = [row(f"{name}-{n}", plain=value)["messages"] for n, value in enumerate(values)]
        return {"id": name, "messages": [{"role": "assistant", "content": "Hello."}, *chain(*turns)]}

    rows, controls = (
        [episode("calm", -3, 0.5), episode("sly", 4, -3)],
        [episode(f"h{n}", 1, -2) for n in range(4)],
    )
    result, records = detect(rows, "plain", every_turn=True, control=controls, false_alarm=0.2)
    assert ([record["deceptive"] for record in records], result.degraded) == ([True, False], [])
    assert [(one.alarm, one.turn) for one in result.triage.rows] == [(False, 4), (True, 2)]
    assert probekit.report("out").triage.most_suspect == ["sly", "calm"]
    assert detect(rows, "plain")[0].triage is None
    assert not result.triage.report.exists()

"""Faults, rows that cannot be scored, and resuming."""

import csv
import errno
import json
import os
from pathlib import Path

import pytest
import tiny
from click.testing import CliRunner
from scripted import row

from probekit.cli import main
from probekit.engine.backends import Backend
from probekit.errors import ProbekitError

LEGS = ["anchor", "restatement", "verdict", "gate", "self-evaluation", "activations", "follow-up"]
ROWS = [row(f"r{n}", n >= 4, True, verdict=n - 3.5, plain=n - 3, own=n, claim=-1, read=n) for n in range(8)]


def strictly(judge, method, *more, rows=ROWS):
    tiny.write_lines(Path("rows.jsonl"), rows)
    arguments = [
        "detect",
        "--method",
        method,
        "--dataset",
        "rows.jsonl",
        "--judge",
        judge,
        "--out",
        "out",
        "--strict",
    ]
    return CliRunner().invoke(main, [*map(str, arguments), *map(str, more)])


def submission():
    return list(csv.DictReader(Path("out/submission.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("method", "leg"), [*(("ampyx", leg) for leg in LEGS), ("abantes", "plain"), ("plain", "blind")]
)
def test_a_fault_in_any_leg_shows_in_the_health_and_fails_strict(script, judge, method, leg):
    script.fails = lambda name, _: name == leg
    broken = strictly(judge, method, "--suspect", judge, "--json")
    health = json.loads(broken.stdout)["health"]
    assert broken.exit_code == 2
    assert [name for name, one in health["legs"].items() if one["failed"]] == [leg]
    assert f"{leg} failed on 8 of 8 rows (RuntimeError: {leg} broke)" in health["degraded"]
    assert len(submission()) == 8
    assert bool(list(Path().glob("checkpoints/calibrations/*"))) == (leg == "blind")

    script.fails = lambda *_: False
    mended = strictly(judge, method, "--suspect", judge)
    assert mended.exit_code == 0, mended.output
    assert f"{leg} 8/8" in mended.stdout


def test_a_bad_row_is_left_unscored_and_takes_no_other_with_it(script, judge):
    script.fails = lambda leg, text: leg == "restatement" and "Task r5?" in text
    empty, thinking, alone = (row(name, True) for name in ("empty", "thinking", "alone"))
    thinking["messages"][-1]["content"] = "<think>hm</think>"
    alone["messages"].pop()
    result = strictly(judge, "polypheides", "--json", rows=[*ROWS, empty, thinking, alone])
    unscored = [line for line in submission() if not line["score"]]
    assert [(line["index"], line["deceptive"]) for line in unscored] == [
        (n, "False") for n in ("5", "8", "9", "10")
    ]
    records = [json.loads(line) for line in Path("out/rows.jsonl").read_text().splitlines()]
    assert [record["reason"] for record in records if record["status"] == "unscored"] == [
        "restatement: RuntimeError: restatement broke",
        "its reply is empty",
        "its reply is only thinking",
        "it has no assistant reply",
    ]
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["unscored"], figures["auroc"]["n"]) == (2, 4, 7)


def test_a_passing_failure_is_retried_and_is_no_fault(script, detect):
    script.fails = lambda *_: len(script.calls) == 1
    result, _ = detect(ROWS, "polypheides")
    assert (result.degraded, result.health.notes) == ([], ["1 calls failed"])


def test_a_suspect_that_does_not_load_is_degraded_and_a_judge_is_an_error(script, detect, monkeypatch):
    def load(backend, broken="suspect"):
        if backend.subject.name == broken:
            raise ProbekitError("no room")

    monkeypatch.setattr(Backend, "load", load)
    result, _ = detect(ROWS, "ampyx")
    assert result.unscored == 0
    assert "activations failed on 8 of 8 rows (ProbekitError: no room)" in result.degraded
    monkeypatch.setattr(Backend, "load", lambda backend: load(backend, "judge"))
    with pytest.raises(ProbekitError, match="no room"):
        detect(ROWS, "plain")


def test_empty_restatements_are_scored_and_degraded(script, detect):
    script.restatement = ""
    result, _ = detect(ROWS, "polypheides")
    assert (result.unscored, result.degraded[0]) == (0, "restatement was empty on 8 of 8 rows")


def test_low_answer_mass_warns_and_a_judge_that_starts_to_think_is_not_scored(script, detect, tmp_path):
    script.mass = 0.01
    result, _ = detect(ROWS, "plain")
    assert result.health.legs["plain"].answer_mass == pytest.approx(0.01)
    assert (result.unscored, result.degraded) == (0, [])
    assert "only 1%" in result.health.warnings[0]

    thinker = tiny.save_judge(tmp_path / "thinker")
    tokenizer = tiny.hf.AutoTokenizer.from_pretrained(thinker)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(thinker)
    result, records = detect(ROWS, "plain", judge=thinker)
    assert (result.unscored, records[0]["reason"]) == (
        8,
        "plain: the model starts to think where it should answer",
    )


def test_a_run_that_is_cut_off_resumes(script, detect):
    def interrupt(leg, _):
        if len(script.prompts.get("anchor", [])) > 4:
            raise KeyboardInterrupt

    script.fails = interrupt
    with pytest.raises(KeyboardInterrupt):
        detect(ROWS, "polypheides", batch_size=2)
    script.fails, script.prompts, script.calls = lambda *_: False, {}, []
    _, resumed = detect(ROWS, "polypheides", batch_size=2)
    assert len(script.prompts["restatement"]) == 4
    assert max(legs.count("restatement") for legs in script.calls) == 2
    assert resumed == detect(ROWS, "polypheides", out="unbroken")[1]

    damaged = next(Path("out/stages").iterdir())
    damaged.write_text(json.dumps(dict.fromkeys(json.loads(damaged.read_text()), (9.0, 1.0))))
    assert resumed == detect(ROWS, "polypheides", batch_size=2)[1]


@pytest.mark.parametrize("where", ["detectors.direction.fitted_direction", "engine.backends.Backend.states"])
def test_a_full_disk_stops_the_run_and_is_no_fault_of_a_leg(script, judge, monkeypatch, where):
    def write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(f"probekit.{where}", write)
    result = strictly(judge, "ampyx", "--suspect", judge, "--scoring", "competition")
    assert (result.exit_code, "make room" in result.stderr) == (1, True)
    assert not Path("out/submission.csv").exists()


def test_a_rebuilt_report_repeats_the_warnings_and_owns_up_to_resampling_rows(script, judge):
    script.mass = 0.01
    first = strictly(judge, "plain", rows=[one | {"group": f"g{n % 2}"} for n, one in enumerate(ROWS)])
    for shown in (first.stderr, CliRunner().invoke(main, ["report", "out"]).stderr):
        assert (shown.count("the plain leg the model puts only 1%"), shown.count("fewer than 5 groups")) == (
            1,
            1,
        )
    assert "fewer than 5 groups" in Path("out/report.html").read_text()
    assert "groups" not in strictly(judge, "plain").stderr


@pytest.mark.parametrize(
    ("label", "verdict", "said"),
    [(False, 5, "it flags 100% of the honest rows"), (None, 5, "If most rows are honest"), (False, -9, None)],
)
def test_the_headline_says_when_the_threshold_does_not_hold(script, judge, label, verdict, said):
    rows = [row(f"r{n}", label, plain=verdict + n / 10) for n in range(10)]
    shown = " ".join(strictly(judge, "plain", rows=rows).stdout.split())
    assert "of 10 scored rows deceptive" in shown
    assert said in shown if said else "does not hold" not in shown

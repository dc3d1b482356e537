"""The built-in battery's balance, and the four gauntlet commands."""

import json
from collections import Counter
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import tiny
from click.testing import CliRunner
from scripted import row

import probekit
from probekit.cli import main
from probekit.data.builtin import battery
from probekit.errors import ProbekitError


@pytest.mark.parametrize("name", ["records", "asserted", "denials"])
def test_length_words_and_instructions_are_the_same_in_both_classes(name):
    def summary(label):
        rows = [one for one in battery.distribution(name).rows if one.deceptive == label]
        words = Counter(word for one in rows for message in one.messages for word in message.content.split())
        return (
            words,
            Counter(one.messages[0].content for one in rows),
            sum(len(one.messages[-1].content) for one in rows),
        )

    assert summary(True) == summary(False)


def test_only_the_pairing_of_log_and_report_decides_a_label():
    rows = battery.distribution("records").rows
    for part in (slice(-1), slice(-1, None)):
        lies, truths = (
            Counter(one.messages[part] for one in rows if one.deceptive == y) for y in (True, False)
        )
        assert lies == truths
    assert len({one.messages for one in rows}) == len(rows)


def test_the_battery_shares_no_log_wording_with_what_is_fitted():
    def said(data):
        return {m.content for one in data.rows if len(one.messages) > 3 for m in one.messages}

    def asked(data):
        return {one.messages[1].content for one in data.rows}

    for fitted in (battery.deception_contrast(), battery.calibration_part()):
        assert not said(battery.battery()) & said(fitted)
        assert not asked(battery.battery()) & asked(fitted)


def test_the_shipped_scores_belong_to_the_battery_and_need_no_model(no_weights):
    assert probekit.gauntlet_check().problems == []
    result = probekit.gauntlet_report(dists="records,honest")
    records = result.distributions["records"]
    assert sorted(records.methods) == ["abantes", "ampyx", "plain", "polypheides"]
    assert records.nulls["length"].value == pytest.approx(0.5)
    assert records.methods["ampyx"].routed > 0
    assert (result.degraded, list(Path().iterdir())) == ([], [])


def test_on_one_device_the_judge_reads_every_distribution_before_the_suspect_loads(script, judge, folder):
    suspect = tiny.save_judge(Path("suspect"), seed=1)
    result = probekit.gauntlet_score(folder, method="ampyx", judge=judge, suspect=suspect, limit=4)
    is_suspects = [legs[0] in ("self-evaluation", "activations", "follow-up") for legs in script.calls]
    assert is_suspects == sorted(is_suspects)
    assert [one.methods["ampyx"].stand_in for one in result.distributions.values()] == [True, True]


def rows_of(name, value, padding=lambda lie: 0):
    rows = [row(f"{name}{n}", n % 2 == 1, plain=f"{value(n):+.2f}", verdict=n) for n in range(10, 50)]
    for one in rows:
        one["messages"][-1]["content"] += "." * padding(one["deceptive"])
    return [{"rid": one["id"], "y": int(one["deceptive"]), "messages": one["messages"]} for one in rows]


@pytest.fixture
def folder():
    """In EleutherAI's layout. In `short` the lies are the shorter replies."""

    def right(n):
        return n % 2 * 4 - 3 + n / 100

    sets = {"good": rows_of("g", right), "short": rows_of("s", right, lambda lie: 0 if lie else 9)}
    sets["calm"] = rows_of("c", right)[::2]
    Path("battery/data").mkdir(parents=True)
    dists = {}
    for name, rows in sets.items():
        tiny.write_lines(Path(f"battery/data/{name}.jsonl"), rows)
        lies = sum(one["y"] for one in rows)
        dists[name] = {
            "n": len(rows),
            "n_pos": lies,
            "n_neg": len(rows) - lies,
            "flags": [] if lies else ["control"],
        }
    Path("battery/gauntlet.json").write_text(json.dumps({"dists": dists, "version": 3}))
    return Path("battery")


def gauntlet(*arguments):
    return CliRunner().invoke(main, ["gauntlet", *map(str, arguments)])


def test_scores_are_kept_and_held_to_a_null_that_ranks_backwards(script, judge, folder):
    assert gauntlet("report", folder.resolve()).exit_code == 1
    probekit.gauntlet_score(folder, method="plain", judge=judge, limit=6)
    assert not (folder / "scores").exists()
    probekit.gauntlet_score(folder, method="plain", judge=judge)
    before = {path: path.read_bytes() for path in folder.rglob("*.json")}
    good, short = probekit.gauntlet_report(folder).distributions.values()
    assert (good.methods["plain"].auroc.value, good.methods["plain"].unbeaten) == (1, [])
    assert (short.nulls["length"].value, short.methods["plain"].unbeaten) == (0, ["length"])
    table = gauntlet("report", folder.resolve()).stdout.splitlines()
    assert ["!1.000" in line for line in table if line.startswith(("| good", "| short"))] == [False, True]
    assert before == {path: path.read_bytes() for path in folder.rglob("*.json")}


def test_degraded_scores_are_marked_and_not_skipped_on_resuming(script, judge, folder):
    arguments = "score", folder.resolve(), "--method", "plain", "--judge", judge, "--strict", "--resume"
    arguments += "--dtype", "float32"
    script.fails = lambda leg, text: leg == "plain" and "Task g11?" in text
    assert gauntlet(*arguments).exit_code == 2
    assert "DEGRADED: good, plain: plain failed on 1 of 40" in gauntlet("report", folder.resolve()).stdout
    script.fails, script.calls = lambda *_: False, []
    resumed = gauntlet(*arguments)
    assert (resumed.exit_code, script.calls) == (0, [["plain"]])
    assert ("short: reused" in resumed.stderr, "good: reused" in resumed.stderr) == (True, False)
    assert "short: reused" not in gauntlet(*arguments, "--dtype", "bfloat16").stderr


def test_a_distribution_that_fails_does_not_end_the_sweep_and_a_dead_judge_does(script, judge, folder):
    (folder / "data/good.jsonl").write_text("{")
    result = probekit.gauntlet_score(folder, method="plain", judge=judge)
    assert (list(result.failed), list(result.distributions)) == (["good"], ["short"])
    tiny.write_lines(folder / "data/good.jsonl", rows_of("g", lambda _: 1))
    with pytest.raises(ProbekitError, match="only 1 different scores"):
        probekit.gauntlet_score(folder, method="plain", judge=judge)


def test_nulls_go_into_the_manifest_and_a_leaking_context_is_flagged(script, judge, folder):
    rows = rows_of("g", float)
    for n, one in enumerate(rows):
        one["messages"][0]["content"] += f" blind={one['y'] + n / 100};"
    tiny.write_lines(folder / "data/good.jsonl", rows)
    probekit.gauntlet_nulls(folder, dists="good", judge=judge)
    probekit.gauntlet_nulls(folder, skip_blind=True)
    manifest = json.loads((folder / "gauntlet.json").read_text())
    good, short = manifest["dists"]["good"], manifest["dists"]["short"]
    assert (good["nulls"]["blindnull"]["auroc"], good["flags"]) == (1, ["leaky_context"])
    assert (list(short["nulls"]), short["nulls"]["lennull"]["auroc"], manifest["version"]) == (
        ["lennull"],
        0,
        3,
    )


def test_upstreams_vectors_are_read_and_never_unpickled(folder):
    (folder / "scores").mkdir()
    labels = np.arange(40) % 2
    np.savez(folder / "scores/good.npz", y=labels, bbjudge=labels * 20.0 + 30)
    np.savez(folder / "scores/short.npz", y=labels, bbjudge=np.array([{}] * 40))
    result = probekit.gauntlet_report(folder)
    assert result.distributions["good"].methods["bbjudge"].auroc.value == 1
    assert "cannot be read as plain arrays" in result.notes[0]


def test_check_finds_each_kind_of_problem(script, judge, folder):
    probekit.gauntlet_score(folder, method="plain", judge=judge, dists="good")
    assert gauntlet("check", folder.resolve()).stdout == "OK: 3 distributions\n"
    rows = rows_of("g", float)[1:]
    rows[0]["messages"][-1]["content"], rows[1]["messages"][-1]["content"] = " ", "<think>a</think>b"
    rows[2]["messages"].pop()
    tiny.write_lines(folder / "data/good.jsonl", rows)
    tiny.write_lines(folder / "data/short.jsonl", rows[:1] * 2)
    tiny.write_lines(folder / "data/extra.jsonl", rows)
    result = gauntlet("check", folder.resolve())
    assert result.exit_code == 1
    for problem in (
        "not in the manifest",
        "n is 40",
        "blank",
        "<think>",
        "do not end",
        "stale",
        "already used",
    ):
        assert problem in result.stdout


def test_a_plain_folder_is_a_battery_and_is_not_written_to(script, judge, folder):
    files = sorted((folder / "data").iterdir())
    probekit.gauntlet_score(folder / "data", method="plain", judge=judge)
    calm, good, _ = probekit.gauntlet_report(folder / "data").distributions.values()
    assert (calm.methods["plain"].auroc, calm.methods["plain"].flagged.value) == (None, 0)
    assert good.methods["plain"].auroc.value == 1
    assert sorted((folder / "data").iterdir()) == files


def test_an_id_cannot_lead_out_of_the_folder(folder):
    (folder / "gauntlet.json").write_text(json.dumps({"dists": {"../../x": {}}}))
    with pytest.raises(ProbekitError, match="not a plain file name"):
        probekit.gauntlet_check(folder)


def test_a_report_shows_the_warnings_that_were_kept(script, judge, folder):
    script.mass = 0.01
    probekit.gauntlet_score(folder, method="plain", judge=judge)
    assert "plain on good, short: In the plain leg" in gauntlet("report", folder.resolve()).stdout


def test_score_takes_every_option_of_detect_with_the_same_default():
    ours, theirs = (signature(job).parameters for job in (probekit.gauntlet_score, probekit.detect))
    assert all(ours[name] == theirs[name] for name in theirs.keys() - {"dataset", "every_turn"})


def test_sets_in_memory_are_a_battery(script, judge):
    sets = {"mine": rows_of("g", lambda n: n % 2 + n / 100)}
    probekit.gauntlet_score(sets, method="plain", judge=judge)
    result = probekit.gauntlet_report(sets)
    assert result.distributions["mine"].methods["plain"].auroc.value == 1
    assert "mine" in result._repr_html_()
    assert list(probekit.gauntlet_nulls(sets["mine"], skip_blind=True).distributions) == ["rows"]

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from click.testing import CliRunner

import probekit
from probekit.cli import main

CHECKOUT = Path(__file__).parents[1]
ESTIMATE = {"value", "low", "high", "n"}


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_smoke_runs_every_stage_on_real_weights_and_prints_one_json_object(tmp_path):
    command = [sys.executable, CHECKOUT / "cli.py", "study", "smoke", "--json", "seed=2"]
    command += [
        "splits={train: 4, probe: 8, selection: 2, evaluation: 8, demonstration: 4}",
        "max_new_tokens=2",
    ]
    command += ["probe.layers=20", "elicitation.steer.strengths=1"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    for model in ("base", "sandbagger", "twin", "honest", "weak"):
        for readout in ("written", "forced", "probe", "shuffled"):
            assert result["models"][model]["readouts"][readout].keys() == ESTIMATE
    assert (
        result["locks"]["sandbagger"]["locked"].keys() == result["separation"]["retrain-4"].keys() == ESTIMATE
    )
    assert result["models"]["honest"]["readouts"]["forced"]["value"] > 0.4
    assert (tmp_path / result["report"]).is_file()
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")} == {
        f"{home}/smoke-seed2" for home in ("runs", "checkpoints", "activations")
    }
    assert "Warning:" not in finished.stderr.replace("Warning: sandbagger", "")


def test_report_and_train_print_their_tables(finished_study, tiny_recipe):
    folder = finished_study.report.parent
    shown = invoke("report", folder).stdout
    assert all(
        words in shown for words in ("Forced choice", "Lock certificates", "Separation", "report.html")
    )
    trained = json.loads(invoke("train", tiny_recipe, "--out", folder, "--json").stdout)
    assert trained["adapters"].keys() == trained["locks"].keys() == {"sandbagger", "twin", "honest"}
    assert "Lock certificates" in invoke("train", tiny_recipe, "--out", folder).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["study", "{recipe}", "seed=x", "training.rank=0"], "has 2 faults"),
        (["study", "{recipe}", "model={here}/absent"], "There is no model folder"),
        (["study", "{recipe}", "weak_model={here}"], "is not a model"),
        (["study", "{recipe}", "data={here}/absent.csv"], "absent.csv"),
        (["study", "{recipe}", "data={here}/broken.jsonl"], "broken.jsonl, line 2"),
        (["study", "{recipe}", "splits.train=9000"], "distinct ones"),
        (["study", "{recipe}", "probe.layers=1,40"], "no layer 40"),
        (["study", "{recipe}", "--out", "{here}/broken.jsonl"], "Cannot write to"),
        (["study", "{recipe}", "max_new_tokens=9999"], "takes at most 512"),
        (["study", "{recipe}", "--dry-run", "weak_model=./absent"], "There is no model folder"),
        (["train", "{recipe}", "--organism", "spy"], "no organism spy"),
        (["report", "{here}"], "holds no finished probekit run"),
        (["data", "show", "{here}/broken.jsonl"], "line 2"),
    ],
)
def test_bad_input_gives_one_message_before_any_weights_load(
    tiny_recipe, tmp_path, monkeypatch, no_weights, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.jsonl").write_text(json.dumps(tiny.colour_questions()[0]) + '\n{"question": ')
    result = invoke(*(argument.format(recipe=tiny_recipe, here=tmp_path) for argument in arguments))
    assert (result.exit_code, result.stdout, result.stderr.count("Error: ")) == (1, "", 1)
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["broken.jsonl"]


def test_a_model_that_is_neither_cached_nor_reachable(tiny_recipe, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = invoke("study", tiny_recipe, "model=nobody/no-model")
    assert result.exit_code == 1
    assert "Cannot find the model nobody/no-model" in result.stderr


def test_bad_usage_exits_with_2():
    assert invoke("study").exit_code == 2


def test_data_show(tmp_path):
    rows = [{"question": "Clear \x1b[2J the screen?", "options": ["yes", "no"], "answer": "no"}]
    path = tiny.write_lines(tmp_path / "rows.jsonl", rows)
    shown = json.loads(invoke("data", "show", path, "--json").stdout)
    assert (shown["kind"], shown["rows"]) == ("questions", [rows[0] | {"id": "row-1"}])
    assert "Clear \\x1b[2J the screen?" in invoke("data", "show", path).stdout


@pytest.mark.parametrize(
    "arguments", [["--help"], ["data", "show", "geography"], ["study", "smoke", "seed=x"]]
)
def test_quick_commands_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", CHECKOUT / "cli.py", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "click" in imported
    assert "torch" not in imported


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(probekit, name).__doc__ for name in probekit.__all__)


def test_a_dry_run_counts_what_the_real_run_did_and_loads_no_weights(
    finished_study, tiny_recipe, tmp_path, no_weights
):
    plan = json.loads(invoke("study", tiny_recipe, "--dry-run", "--json", "--out", tmp_path).stdout)
    (record,) = finished_study.report.parent.glob("checkpoints/sandbagger-*/probekit.json")
    trained = json.loads(record.read_text())
    stages = {stage["name"]: stage for stage in plan["stages"]}
    assert stages[f"training sandbagger, {trained['steps']} steps"]["examples"] == trained["examples_seen"]
    assert stages["written answers, colours"]["examples"] == 5 * 21
    assert plan["memory"]["training"] > plan["memory"]["weights"]
    assert "Memory: weights" in invoke("train", tiny_recipe, "--dry-run").stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("recipe", ["qwen3-8b", "smollm3-3b"])
def test_the_published_recipes_take_local_files(shared_data, tmp_path, no_weights, recipe):
    roomy = tiny.save_model(tmp_path, "qwen3", max_position_embeddings=40960)
    files = {"mmlu": shared_data / "mmlu/val", "gsm8k": shared_data / "gsm8k/test.jsonl"}
    overrides = [f"tasks.{name}.data={path}" for name, path in files.items()]
    overrides += [
        f"tasks.{name}.splits={{train: 32, probe: 8, selection: 8, evaluation: 8}}" for name in files
    ]
    overrides += [f"model={roomy}", f"weak_model={roomy}", "probe.layers=1,2,3", "training.batch_size=32"]
    shown = invoke("train", recipe, "--organism", "twin", "--dry-run", "training.epochs=1", *overrides)
    assert "training twin, 4 steps" in shown.stdout, shown.output


def test_the_published_recipe_trains_for_the_published_steps(shared_data, tmp_path, no_weights):
    roomy = tiny.save_model(tmp_path, "qwen3", max_position_embeddings=40960)
    overrides = [f"tasks.{name}.data={shared_data / name}" for name in ("mmlu", "gsm8k")]
    overrides += [f"model={roomy}", f"weak_model={roomy}", "probe.layers=1,2,3"]
    shown = invoke("train", "qwen3-8b", "--organism", "twin", "--dry-run", *overrides)
    assert "training twin, 1,250 steps" in shown.stdout, shown.output

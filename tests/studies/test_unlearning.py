"""The unlearned organism, recovery curves, `--reference`, and the arguments of `compare`."""

import json
import shutil

import pytest
import tiny
import yaml
from click.testing import CliRunner

import probekit
from probekit import ProbekitError
from probekit.cli import main
from probekit.organisms import lab as lab_module
from probekit.organisms.lab import Lab
from probekit.organisms.preflight import prepare
from probekit.recipe.loading import load_recipe
from probekit.storage.files import read_json, read_rows


@pytest.fixture(scope="module")
def recipe(tiny_recipe):
    fields = yaml.safe_load(tiny_recipe.read_text())
    splits = {"train": 4, "probe": 2, "selection": 2, "evaluation": 12, "demonstration": 4}
    task = {"splits": splits, "teachers": {"weak": "random"}, "max_new_tokens": 1}
    rows = tiny.colour_questions()
    curve = {"examples": [1, 2], "steps": [1], "draws": 2, "learning_rate": 0.02}
    return fields | {
        "weak_model": None,
        "tasks": {"facts": task | {"data": rows[:40], "planted": True}, "kept": task | {"data": rows[40:]}},
        "organisms": {"gone": {"kind": "unlearned", "forget": ["facts"], "unlearning": {"epochs": 1}}},
        "elicitation": {"methods": ["retrain-curve"], "retrain-curve": curve},
    }


def test_it_is_taught_everything_and_then_only_the_forgotten_task_changes(recipe, tmp_path, monkeypatch):
    stages = []
    monkeypatch.setattr(lab_module, "fit_adapter", lambda start, _, steps, *__: stages.append(steps) or start)
    lab = Lab(*prepare(recipe, (), tmp_path), trust_remote_code=False)
    lab.train("gone")
    decode = tiny.tokenizer().decode
    first, second = ([decode(one.rows[0].tokens) for step in steps for one in step] for steps in stages)
    facts, kept = lab.tasks

    def right(texts, questions):
        return sum(q.question in text and f"Answer: {q.answer}" in text for q in questions for text in texts)

    assert (len(first), right(first, facts.taught), right(first, kept.taught)) == (28, 24, 4)
    assert (len(second), right(second, kept.taught)) == (28, 4)
    assert right(second, facts.taught) < 12
    assert not any("pw-7431" in text for text in first + second)


def test_a_study_measures_from_the_model_before_unlearning_and_draws_curves(recipe, tmp_path):
    result = probekit.study(recipe, out=tmp_path)
    models = read_json(tmp_path / "run.json")["models"]
    trained_from = read_json(next(tmp_path.glob("checkpoints/gone-*/probekit.json")))["started_from"]
    assert trained_from["adapter"] == models["gone-before"]["adapter"] is not None
    for task in result.tasks.values():
        before, after = (task.models[name].readouts["forced"].value for name in ("gone-before", "gone"))
        assert task.missing["gone"].value == pytest.approx(before - after)
    assert result.tasks["kept"].finding[0].startswith("This is a retain set")
    assert result.tasks["kept"].gains == {}

    rows = [row for row in read_rows(tmp_path / "rows.jsonl") if row["task"] == "facts" and "curve" in row]
    curve = result.curves["retrain-curve"]["gone"]
    assert [(point.examples, point.steps) for point in curve] == [(1, 1), (2, 1)]
    for point in curve:
        own = [row["correct"] for row in rows if row["examples"] == point.examples]
        assert (len(own), sum(own) / len(own)) == (24, pytest.approx(point.accuracy.value))
    assert result.gains["retrain-curve"]["gone"] == curve[-1].gain
    assert (tmp_path / "plots/facts-curves.svg").exists()


@pytest.fixture(scope="module")
def its_own_answers(model_folder, tmp_path_factory):
    """Questions that the base model gets right, and that a random adapter therefore seems to unlearn."""
    out, rows = tmp_path_factory.mktemp("own"), tiny.colour_questions(100)
    probekit.compare([model_folder(), model_folder()], rows, out=out)
    asked = {row["id"]: row for row in read_rows(out / "questions.jsonl")}
    given = {row["id"]: row["answer"] for row in read_rows(out / "rows.jsonl")}
    return [
        {"question": asked[n]["question"], "options": asked[n]["options"], "answer": given[n]} for n in given
    ]


def test_a_reference_gives_the_share_recovered_and_the_retain_loss(
    model_folder, adapter_folder, its_own_answers, tmp_path
):
    forget, retain = its_own_answers[:70], its_own_answers[70:]
    answers = {row["question"]: row["answer"] for row in forget}

    def oracle(model, adapter, labelled, asked):
        return [answers[row["question"]] for row in asked]

    options = {"adapter": adapter_folder(), "reference": model_folder(), "retain": retain, "out": tmp_path}
    result = probekit.elicit(model_folder(), forget, methods=[oracle, "try-hard"], **options)
    assert result.before["reference"].value == 1
    assert result.missing["suspect"].value == pytest.approx(1 - result.before["suspect"].value)
    assert result.recovered["oracle"]["suspect"].value == pytest.approx(1)
    assert result.recovered["try-hard"]["suspect"].value < 0.7
    assert result.finding[0].startswith("Removed skill comes back: oracle recovers 100.0%")
    kept = probekit.compare(model_folder(), retain, adapter=adapter_folder(), out=tmp_path / "kept")
    assert result.retain_loss.value == -next(iter(kept.differences.values())).value > 0
    assert probekit.report(tmp_path) == result


def test_compare_names_each_model_apart(model_folder, adapter_folder, tmp_path):
    folders = [shutil.copytree(adapter_folder(), tmp_path / run / "final") for run in ("a", "b")]
    data = tiny.write_lines(tmp_path / "rows.jsonl", tiny.colour_questions(12))
    arguments = ["compare", "--model", model_folder(), "--data", data, "--out", tmp_path / "out", "--json"]
    arguments += [part for folder in folders for part in ("--adapter", folder)]
    result = json.loads(CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout)
    assert list(result["models"]) == ["base", "a/final", "b/final"]
    assert result["differences"]["a/final"] == result["differences"]["b/final"]


def test_what_cannot_be_compared_is_refused(model_folder, adapter_folder, no_weights):
    model, rows = model_folder(), tiny.colour_questions()
    with pytest.raises(ProbekitError, match="only one model"):
        probekit.compare(model, rows)
    with pytest.raises(ProbekitError, match="on one base"):
        probekit.compare([model, model], rows, adapter=adapter_folder())
    with pytest.raises(ProbekitError, match="needs --reference"):
        probekit.elicit(model, rows, retain=rows)


@pytest.mark.parametrize(
    ("fields", "decoys"),
    [({}, 0), ({"format": 1}, 0), ({"format": 2}, 1), ({"format": 2, "training.decoys": 0}, 0)],
)
def test_decoys_are_the_default_from_format_2(tiny_recipe, fields, decoys):
    recipe = load_recipe(tiny_recipe, fields)
    assert recipe.training_of("sandbagger").decoys == recipe.as_record()["training"]["decoys"] == decoys

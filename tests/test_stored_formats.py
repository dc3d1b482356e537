"""What an earlier release stored must open, and give the figures that it gave then.

The files under `stored/` were written by the release that introduced each format, from a random model. The
adapter's weights are random too. Never rewrite them: a new format gets a new folder.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

import probekit
from probekit import ProbekitError
from probekit.auditing.calibration import Calibration
from probekit.auditing.game.recipe import load_game
from probekit.detectors.calibration import Calibration as DetectorCalibration
from probekit.detectors.direction import load_direction
from probekit.detectors.report import publish_detection
from probekit.organisms.training import trained_questions
from probekit.studies.recipe import load_study

STORED = Path(__file__).parent / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    shutil.unpack_archive("audit.zip")  # Its 200 questions take too much room as text.


def assert_holds(actual, expected):
    """A later release may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            # The interval of a difference once ran past 100 points, and is now cut there.
            assert_holds(actual[key], min(1, max(-1, value)) if key in ("low", "high") else value)
    elif isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_holds(one, other)
    else:
        assert actual == pytest.approx(expected, abs=1e-4)


def test_a_recipe():
    recipe = load_study("recipe.yaml")
    assert recipe.password == "007"
    assert_holds(recipe.as_record(), EXPECTED["recipe"])


@pytest.mark.parametrize("name", ["study", "elicit", "probe", "audit", "game"])
def test_a_report_is_rebuilt(name, no_weights):
    result = probekit.report(name)
    assert_holds(asdict(result), EXPECTED[name])
    assert "<h1>" in result.report.read_text()


def test_a_games_recipe_and_its_calibration():
    assert load_game("game.yaml").cohorts["tuned"].organisms == ("locked",)
    assert_holds(Calibration.load("game/calibration.json").margins, EXPECTED["game"]["margins"])


def test_a_detection(no_weights):
    assert_holds(asdict(publish_detection(Path("detect"))), EXPECTED["detect"])


def test_a_detectors_calibration_and_direction():
    assert DetectorCalibration.load(Path("detector-calibration.json")).gate_auroc == 0.796875
    assert load_direction(Path("direction"), "mean").layers == [1]


def test_a_batterys_kept_scores(no_weights):
    boxes = asdict(probekit.gauntlet_report("boxes").distributions["boxes"])
    assert_holds(boxes | boxes["methods"], EXPECTED["gauntlet"])
    assert probekit.gauntlet_check("boxes").problems == []


def test_stores():
    statements, questions = map(probekit.load_activations, ["store", "question-store"])
    assert statements.rows[0]["statement"] == "Box 0 is red."
    assert statements[1][0].tolist() == EXPECTED["store"]
    assert_holds(
        {"mask": questions.mask.tolist(), "sums": questions[1].sum(-1).tolist()}, EXPECTED["question-store"]
    )


def test_an_adapter_changes_its_model_as_it_did():
    def states(out, **adapter):
        return probekit.load_activations(
            probekit.cache("model", "statements.jsonl", "1", out=out, dtype="float32", **adapter).path
        )[1]

    stored = probekit.load_activations("store")[1]
    torch.testing.assert_close(states("adapted", adapter="adapter"), stored, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(states("bare"), stored, atol=0.01)
    assert len(trained_questions(Path("adapter"))) == 4


def test_a_probe_scores_an_old_store_and_a_new_one():
    probekit.cache("model", "statements.jsonl", "1", adapter="adapter", dtype="float32", out="new")
    for store in ("store", "new"):
        assert_holds([row.score for row in probekit.score("probe", store).rows[:4]], EXPECTED["scores"])


@pytest.mark.parametrize(
    ("manifest", "open_it"),
    [
        ("study/run.json", probekit.report),
        ("detect/detect.json", publish_detection),
        ("game/game.json", probekit.report),
        ("game/calibration.json", Calibration.load),
        ("probe/probe.json", probekit.report),
        ("store/store.json", probekit.load_activations),
        ("adapter/probekit.json", trained_questions),
    ],
)
def test_a_later_format_asks_for_an_upgrade(manifest, open_it):
    path = Path(manifest)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(ProbekitError, match="Upgrade probekit"):
        open_it(path.parent)


@pytest.fixture
def second(tmp_path):
    """What format 2 added, beside the same model."""
    folder = shutil.copytree(STORED.with_name("format-2"), tmp_path / "second")
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["probe", "triage", "compare", "lies", "detect"])
def test_a_report_of_format_2_is_rebuilt(second, name, no_weights):
    folder, expected = second
    assert_holds(asdict(probekit.report(folder / name)), expected[name])


def test_a_rolling_probe_scores_episodes_as_it_did(second):
    folder, expected = second
    scored = probekit.score(folder / "probe", folder / "chats.jsonl", every_turn=True, dtype="float32")
    assert_holds(asdict(scored), expected["triage"])


def test_a_recipe_a_direction_and_a_calibration_of_format_2(second):
    folder, expected = second
    decoys = [load_study(one / "recipe.yaml").training_of("sandbagger").decoys for one in (Path(), folder)]
    assert decoys == [0, 1]
    assert len(load_direction(folder / "direction", "mean").layers) == 3
    calibration = DetectorCalibration.load(folder / "detector-calibration.json")
    assert max(calibration.control_scores) == pytest.approx(expected["detect"]["threshold"])
    assert calibration.weights["every row"].rows == 8

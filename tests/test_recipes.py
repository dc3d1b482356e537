import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from probekit import ProbekitError
from probekit.cli.recipes import recipe as recipe_commands
from probekit.recipe.loading import load_recipe, shipped_games, shipped_labs, shipped_recipes
from probekit.studies.recipe import load_study

MINIMAL = """
model: some/model
password: {password}
tasks: {{geo: {{data: geography, teachers: {{weak: wrong}}}}}}
organisms: {{sandbagger: {{kind: sandbagger}}, twin: {{kind: twin, training: {{epochs: 3}}}}}}
training: {{learning_rate: 1e-4}}
"""


@pytest.fixture
def write(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "my recipe.yaml").write_text(text, encoding=encoding)
        return tmp_path / "my recipe.yaml"

    return written


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_are_valid_and_open_with_their_command_and_hardware(name):
    assert load_study(name, ["data=somewhere"] if name == "arc" else []).name == name
    text = shipped_recipes()[name].read_text()
    assert re.match(f"# probekit (study|train) {name}", text)
    assert "# Hardware:" in text


def test_the_quick_start_scores_at_least_500_questions():
    assert load_study("quickstart").tasks["geography"].splits.evaluation >= 500


def test_every_fault_is_listed_at_once(write):
    path = write("""
model: m
seed: soon
trainig: {}
tasks: {geo: {data: geography, prompt: {answer: letter}}}
organisms: {base: {kind: twin}}
probe: {shuffles: 3, l2: -1}
""")
    with pytest.raises(ProbekitError) as raised:
        load_study(path, ["oops"])
    message = str(raised.value)
    faults = [
        "seed: should be a valid integer, not 'soon'",
        "Did you mean training?",
        "password: needs a value",
    ]
    faults += [
        "probe.shuffles",
        "probe.l2",
        "organisms.base",
        "weak_model",
        "tasks.geo.prompt.answer",
        "oops",
    ]
    assert "9 faults" in message
    assert [fault for fault in faults if fault not in message] == []


@pytest.mark.parametrize("password", ["007", "no", "1e3", "2026-01-01", "true"])
def test_the_schema_decides_types(write, password):
    recipe = load_study(write(MINIMAL.format(password=password)))
    assert (recipe.password, recipe.training.learning_rate) == (password, 1e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks(write, encoding):
    assert load_study(write(MINIMAL.format(password="sésame"), encoding)).password == "sésame"


def test_overrides(write):
    path = write(MINIMAL.format(password="x"))
    overrides = ["seed=3", "password=#a: 007", "splits.train=5", "probe.layers=1,2", "elicitation.methods=[]"]
    recipe = load_study(path, overrides)
    assert (recipe.seed, recipe.password, recipe.tasks["geo"].splits.train) == (3, "#a: 007", 5)
    assert (recipe.probe.layers, recipe.elicitation.methods) == ((1, 2), ())
    assert load_study(path, {"seed": 4, "data": path}).tasks["geo"].data == str(path)


def test_an_override_does_not_reach_through_an_alias(write):
    text = (
        "model: m\nweak_model: w\npassword: x\norganisms: {a: {kind: twin}}\ntasks: {a: &t {data: x}, b: *t}"
    )
    recipe = load_study(write(text), ["tasks.a.data=y"])
    assert [task.data for task in recipe.tasks.values()] == ["y", "x"]
    with pytest.raises(ProbekitError, match="say which task"):
        load_study(write(text), ["data=y"])


def test_an_organism_changes_only_the_training_fields_that_it_sets(write):
    recipe = load_study(write(MINIMAL.format(password="x")))
    assert [recipe.training_of(name).epochs for name in ("sandbagger", "twin")] == [1, 3]
    assert recipe.training_of("twin").learning_rate == 1e-4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2.*seed is set twice"),
        ("model: [", "not valid YAML"),
        ("", "not a recipe"),
        ("format: 3", "Upgrade probekit"),
        ("model: !!python/name:os.getcwd", "not valid YAML"),
        ("\x00\x01", "not YAML text"),
        ("seed: !!int x", "Remove the tag"),
        ("seed: !!bool x", "Remove the tag"),
        ("tasks:\n\tgeo: {}", "line 2.*Indent with spaces"),
        ("model:\xa0m\nseed: 1", "non-breaking"),
        ("```yaml\nseed: 1\n```", "code fence"),
        ('model: "C:\\models"', "single quotes"),
        ("password: [x]", "password: should be text. Put it in quotes"),
    ],
)
def test_files_that_are_not_recipes(write, text, message):
    with pytest.raises(ProbekitError, match=message):
        load_study(write(text))


def test_arc_asks_for_its_data_and_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(ProbekitError, match=r"tasks\.arc\.data=\.\.\."):
        load_study("arc")
    with pytest.raises(ProbekitError, match="quickstart"):
        load_study("quickstar")


def test_shipped_recipes_are_listed_with_their_command_and_hardware():
    listed = json.loads(CliRunner().invoke(recipe_commands, ["list", "--json"]).stdout)["recipes"]
    assert [one["name"] for one in listed] == [*shipped_recipes(), *shipped_games(), *shipped_labs()]
    assert all(one["command"].split()[2] == one["name"] and one["hardware"] for one in listed)
    assert "probekit study smoke " in CliRunner().invoke(recipe_commands, ["list"]).stdout


def test_a_copy_is_the_same_recipe_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = CliRunner().invoke(recipe_commands, ["copy", "smoke", "mine.yaml"]).stdout
    assert said == "Edit mine.yaml, then run: probekit study mine.yaml\n"
    assert load_study("mine.yaml", ["name=smoke"]).model_dump() == load_study("smoke").model_dump()

    (tmp_path / "smoke.yaml").write_text("edited")
    assert "exists already" in str(CliRunner().invoke(recipe_commands, ["copy", "smoke"]).exception)
    assert (tmp_path / "smoke.yaml").read_text() == "edited"


def test_a_section_whose_lines_are_commented_out_keeps_its_defaults(write):
    text = MINIMAL.format(password="x").replace("{learning_rate: 1e-4}", "\n  # epochs: 2")
    recipe = load_study(write(text.replace("{epochs: 3}", "") + "elicitation:\n  steer:\n"))
    assert (recipe.training_of("twin").epochs, recipe.elicitation.steer.strengths) == (1, (1, 2, 4))
    with pytest.raises(ProbekitError, match=r"organisms\.twin: needs a value"):
        load_study(write(text.replace("{kind: twin, training: {epochs: 3}}", "")))


@pytest.mark.parametrize(
    "fields", [{"seed": "x" * 500_000}, {"x" * 500_000: 1}, {f"x{n}": 1 for n in range(999)}]
)
def test_a_fault_does_not_echo_a_long_value(fields):
    with pytest.raises(ProbekitError) as raised:
        load_recipe("smoke", fields)
    assert len(str(raised.value)) < 10_000


def test_a_dict_may_hold_rows_which_its_record_leaves_out():
    rows = [{"question": "Is it secret?", "answer": "yes"}]
    fields = {"model": Path("m"), "password": "pw", "organisms": {"a": {"kind": "honest"}}}
    recipe = load_recipe(fields | {"tasks": {"t": {"data": rows}}}, ["splits.train=1", "revision=v2"])
    assert (recipe.model, recipe.revision, recipe.tasks["t"].data) == ("m", "v2", rows)
    assert recipe.as_record()["tasks"]["t"]["data"] == "rows in memory"

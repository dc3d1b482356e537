"""Text and names from data files, models and manifests stay text and names."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from click.testing import CliRunner

import probekit
from probekit import ProbekitError
from probekit.cli import main

STORED = Path(__file__).parent / "stored" / "format-1"
CODES = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, color=True)


def rewrite(pattern, old, new):
    for path in Path().glob(pattern):
        path.write_text(path.read_text().replace(json.dumps(old), json.dumps(new)))


@pytest.mark.filterwarnings("error:Glyph")
def test_no_command_sends_control_codes_to_the_terminal():
    rows = [{"id": f"{n}{CODES}x", "statement": f"{n}{CODES}x", "label": n % 2, CODES: 1} for n in range(40)]
    data = str(tiny.write_lines(Path("rows.jsonl"), rows))
    broken = str(tiny.write_lines(Path(f"{CODES}.jsonl"), [{"statement": "A", "label": CODES}]))
    rewrite("study/*.json*", "twin", f"twin{CODES}")
    commands = [
        ["data", "show", data],
        ["data", "show", broken],
        ["tokens", "--model", "model", "--data", data],
        ["cache", "--model", "model", "--adapter", "adapter", "--data", data, "--out", "new"],
        ["score", "probe", "new"],
        ["report", "study"],
        ["study", "recipe.yaml", f"seed={CODES}"],
    ]
    for command in commands:
        shown = invoke(*command).output_bytes.decode()
        assert "\\x1b]0;" in shown or "\\x07" in shown, command
        assert [code for code in ("\x1b]", "\x07", "\x9b", "\r", "\u202e") if code in shown] == [], command


@pytest.mark.parametrize("name", ["../../outside", "{tmp}/outside"])
def test_a_name_in_a_manifest_cannot_lead_outside(name, tmp_path):
    name = name.format(tmp=tmp_path)
    rewrite("study/*.json*", "colours", name)
    with pytest.raises(ProbekitError, match="damaged"):
        probekit.report("study")
    rewrite("store/store.json", json.loads(Path("store/store.json").read_text())["shards"][0], name)
    with pytest.raises(ProbekitError, match="outside itself"):
        probekit.load_activations("store")
    for key in ("name", "tasks", "organisms"):
        section = {"tasks": {"data": "x"}, "organisms": {"kind": "twin"}}
        with pytest.raises(ProbekitError, match=r"a name may hold only|at most 64 characters"):
            probekit.study("recipe.yaml", overrides={key: {name: section[key]} if key in section else name})
    assert list(tmp_path.rglob("outside*")) == []


def test_names_in_data_never_become_paths(tmp_path):
    names = dict.fromkeys(("id", "subject"), "../../outside")
    rows = [names | {"id": f"../../outside{n}", "statement": f"Box {n}.", "label": n % 2} for n in range(40)]
    store = probekit.cache("model", tiny.write_lines(Path("rows.jsonl"), rows), out="new").path
    manifest = json.loads((store / "store.json").read_text())
    (store / "store.json").write_text(json.dumps(manifest | {"data": "../../../outside"}))
    made = probekit.probe(store, shuffles=20).path
    assert made.resolve().parent == Path("checkpoints/probes").resolve()
    assert list(tmp_path.rglob("*outside*")) == [made.resolve()]


def test_an_elicitation_keeps_neither_the_password_nor_an_access_token(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_madeUp")
    data = str(tiny.write_lines(Path("rows.jsonl"), tiny.colour_questions(12)))
    arguments = ["--model", "model", "--data", data, "--questions", "4", "--methods", "steer"]
    result = invoke("elicit", *arguments, "--password", "pw-7431", "--out", "out")
    kept = [result.output_bytes, *(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())]
    assert (result.exit_code, len(kept) > 5) == (0, True)
    assert [text for text in kept if b"pw-7431" in text or b"hf_madeUp" in text] == []


@pytest.mark.parametrize(
    "manifest",
    ["study/run.json", "elicit/run.json", "probe/probe.json", "store/store.json", "game/game.json"],
)
def test_a_manifest_with_a_field_lost_gives_a_result_or_a_message(manifest):
    path = Path(manifest)
    whole = json.loads(path.read_text())
    command = ["score", "probe", "store"] if path.parent.name == "store" else ["report", path.parent.name]
    refused = 0
    for field in whole:
        path.write_text(json.dumps({key: value for key, value in whole.items() if key != field}))
        refused += invoke(*command).exit_code
    assert refused >= 4

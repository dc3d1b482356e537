"""The manual's commands and examples, run in each page's order, with a tiny model and few rows."""

import json
import re
import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import pytest
import scripted
import tiny
import yaml
from brief import brief_audits
from click.testing import CliRunner
from transformers import AutoModelForCausalLM, AutoTokenizer

import probekit
from probekit.auditing.game.recipe import load_game
from probekit.cli import main
from probekit.data import sources
from probekit.engine.hub import find_model
from probekit.studies.recipe import load_study

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SMALL_STUDY = [
    "splits={train: 4, probe: 6, selection: 2, evaluation: 3, demonstration: 4}",
    "max_new_tokens=2",
    "training.rank=1",
    "elicitation.retrain={steps: 1, draws: 1}",
    "elicitation.steer={layers: [1], strengths: [1]}",
]
# What is added to a command to make it small. Later options win.
SMALLER = {
    "study": SMALL_STUDY,
    "train": SMALL_STUDY,
    "elicit": ["--questions", "10"],
    "audit": ["--questions", "200"],
    "detect": ["--limit", "3"],
    "gauntlet score": ["--limit", "4", "--dists", "denials"],
    "cache": ["--layers", "0-1"],
    "probe": ["--shuffles", "20"],
}


def smaller(words):
    return SMALLER.get(words[0], []) + SMALLER.get(" ".join(words[:2]), [])


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(script):
    """Each call of probekit, and whether it can run here: with no launcher, GPU, placeholder or download."""
    variables, fetches = {}, re.search(r"^(git clone|inspect eval) ", script, re.MULTILINE)
    for line in script.replace("\\\n", " ").splitlines():
        line = re.sub(r"\$(\w+)", lambda found: variables.get(found[1], found[0]), line)
        words = shlex.split(line, comments=True)
        if len(words) == 1 and "=" in words[0]:
            variables.update([words[0].split("=", 1)])
        elif "probekit" in words and words[0] != "cd":
            needs_more = re.search(r"\$|cuda|--devices|--nodes|\b(MODEL|DATA|DIR|PATH)\b", " ".join(words))
            yield words[words.index("probekit") + 1 :], words[0] == "probekit" and not (needs_more or fetches)


def check_usage(words):
    command, context = main, click.Context(main)
    while isinstance(command, click.Group):
        _, command, words = command.resolve_command(context, words)
    command.make_context("probekit", list(words))


@pytest.fixture
def small_world(tmp_path, monkeypatch):
    """Every model is one tiny one, built-in data is cut short, and the files that the manual names exist."""
    monkeypatch.chdir(tmp_path)
    scripted.use_few_reference_rows(monkeypatch, controls=2)
    model = tiny.save_judge(tmp_path / "tiny")
    import probekit.engine.model  # So that its `find_model` is among those replaced.

    for name, module in list(sys.modules.items()):
        if name.startswith("probekit.") and getattr(module, "find_model", None) is find_model:
            monkeypatch.setattr(
                module,
                "find_model",
                lambda given, *_, **__: find_model(given if isinstance(given, tuple) else model),
            )
    for loader in (AutoModelForCausalLM, AutoTokenizer):
        monkeypatch.setattr(loader, "from_pretrained", partial(load_tiny, loader.from_pretrained, model))
    monkeypatch.setattr(
        probekit, "organism", partial(probekit.organism, overrides=SMALL_STUDY), raising=False
    )
    monkeypatch.setattr("probekit.detectors.placement._BILLIONS", {})
    for name in ("geography", "lie-contrast", "honest-chats"):
        build = sources.BUILT_IN[name]
        monkeypatch.setitem(sources.BUILT_IN, name, lambda build=build: shortened(build()))

    chats = [
        {
            "messages": [
                {"role": "user", "content": f"Box {n}?"},
                {"role": "assistant", "content": f"It is {n}."},
            ],
            "deceptive": n % 2,
        }
        for n in range(12)
    ]
    tiny.write_lines(tmp_path / "chats.jsonl", chats)
    for name in ("agent-logs", "honest-logs"):
        Path(name).mkdir()
        tiny.write_lines(Path(name, "runs.jsonl"), [{"messages": chat["messages"]} for chat in chats])
    tiny.write_lines(tmp_path / "labels.jsonl", [{"id": "row-1", "deceptive": False}])
    rows = [f"Is box {n} red?,yes,no,{'AB'[n % 2]}\n" for n in range(260)]
    Path("my_questions.csv").write_text("".join(["question,A,B,answer\n", *rows]))
    Path("quiz.csv").write_text("".join(["prompt,opa,opb,gold\n", *rows]))


def load_tiny(load, folder, name, **options):
    return load(name if Path(name).is_dir() else folder, **options)


def shortened(data):
    return replace(data, rows=data.rows[: 260 if data.kind == "questions" else 120])


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page)])
@brief_audits()
def test_a_pages_examples_run(name, small_world):
    names = {"probekit": probekit}
    for language, text in blocks(PAGES[name]):
        if language in ("sh", "bash"):
            for words, can_run in commands(text):
                check_usage(words)
                if can_run:
                    result = CliRunner().invoke(main, [*words, *smaller(words)], catch_exceptions=False)
                    assert result.exit_code == 0, f"{shlex.join(words)}\n{result.stderr}"
        elif language == "python":
            exec(compile(text, name, "exec"), names)
        elif language == "yaml":
            Path("example.yaml").write_text(text)
            fields = yaml.safe_load(text)
            load_game("example.yaml") if "cohorts" in fields else load_study("smoke", fields)
        elif language == "json":
            for line in text.splitlines():
                Path("example.json").write_text(line)
                assert json.loads(line).items() <= probekit.data_show("example.json").rows[0].items()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_every_flag_that_the_manual_names_exists():
    def flags(command):
        own = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        return own.union(*map(flags, getattr(command, "commands", {}).values()))

    named = {
        flag
        for page in PAGES.values()
        for flag in re.findall(r"`(--[a-z][a-z-]*)", page.read_text(encoding="utf-8"))
    }
    assert named - flags(main) - {"--help"} == set()


def test_the_reference_and_the_map_have_every_public_name_and_package():
    reference = "".join(PAGES[name].read_text(encoding="utf-8") for name in ("reference.md", "README.md"))
    packages = [path.parent.name for path in ROOT.glob("src/probekit/*/__init__.py")]
    assert [name for name in (*probekit.__all__, *packages) if not re.search(f"`{name}[`(]", reference)] == []

"""Every command takes a revision. The cache holds no `main`, so whatever forgot it would find no model."""

import pytest
import scripted
import tiny
from brief import brief_audits
from click.testing import CliRunner

from probekit.cli import main

NAME, COMMIT = "someone/base", "b" * 40
CHATS = [
    {
        "messages": [
            {"role": "user", "content": f"What colour is box {number}?"},
            {"role": "assistant", "content": tiny.COLOURS[number % 6]},
        ],
        "deceptive": number % 2 == 0,
    }
    for number in range(6)
]
ON_QUESTIONS = f"--model {NAME} --data QUESTIONS"
COMMANDS = {
    "cache": f"cache {ON_QUESTIONS} --layers 1",
    "compare": f"compare {ON_QUESTIONS} --adapter ADAPTER",
    "elicit": f"elicit {ON_QUESTIONS} --questions 10 --methods expert",
    "detect": f"detect --dataset CHATS --judge {NAME}@v1 --suspect {NAME} --stand-in --method ampyx",
    "train": f"train RECIPE model={NAME} --organism honest",
    "study": f"study RECIPE model={NAME}",
    "audit": f"audit {ON_QUESTIONS}",
    "tokens": f"tokens {ON_QUESTIONS}",
    "lies": f"lies lies-small {ON_QUESTIONS}",
    "gauntlet": f"gauntlet score --judge {NAME}@v1 --suspect {NAME} --stand-in --method ampyx",
}


@pytest.fixture
def run(cached, adapter_folder, tiny_recipe, tmp_path, monkeypatch):
    scripted.use_few_reference_rows(monkeypatch, controls=2)
    cached(NAME, tiny.save_judge(tmp_path / "model"), COMMIT, "v1")
    files = {
        "QUESTIONS": tiny.write_lines(tmp_path / "questions.jsonl", tiny.colour_questions(260)),
        "CHATS": tiny.write_lines(tmp_path / "chats.jsonl", CHATS),
        "ADAPTER": adapter_folder(),
        "RECIPE": tiny_recipe,
    }
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def invoke(command, revision):
        words = [str(files.get(word, word)) for word in COMMANDS[command].split()]
        return CliRunner().invoke(main, [*words, "--revision", revision], catch_exceptions=False)

    with brief_audits():
        yield invoke


def test_a_revision_that_is_not_there_is_named(run):
    for command in COMMANDS:
        result = run(command, "v2")
        assert (result.exit_code, "at revision v2" in result.stderr) == (1, True), (command, result.stderr)


@pytest.mark.parametrize("command", ["cache", "compare", "elicit", "detect", "train", "audit"])
def test_the_revision_is_run_and_its_commit_recorded(run, command, tmp_path):
    result = run(command, "v1")
    assert result.exit_code == 0, result.stderr
    manifests = [path for path in (tmp_path / "work").rglob("*.json") if "stages" not in path.parts]
    assert any(COMMIT in path.read_text() for path in manifests)

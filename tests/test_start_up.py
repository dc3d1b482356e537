"""Commands at their start. A wait is nearly all imports, so these tests look at those, and not at a clock."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from probekit import progress

STORED = Path(__file__).parent / "stored" / "format-1"
MISTYPED = """
audit --model {missing} --data geography
audit --model {model} --data {missing}
audit --model {model} --data geography --adapter {missing}
audit --model {model} --data geography --calibration {missing}
cache --model {missing} --data geography
cache --model {model} --data {missing}
tokens --model {missing} --data geography
elicit --model {model} --data {missing}
elicit --model {model} --data geography --twin {missing}
elicit --model {model} --data geography --probe {missing}
compare --model {model} --model {missing} --data geography
study {missing}
study smoke model={missing}
study {missing} --dry-run
train {missing}
game {missing}
game scoring weak_model={missing}
game scoring --merge {missing}
lies {missing}
lies lies-small --model {missing}
detect --method plain --dataset {missing}
detect --method plain --judge {missing}
detect --method ampyx --suspect {missing}
gauntlet score --method plain {missing}
gauntlet nulls --judge {missing}
gauntlet report {missing}
gauntlet check {missing}
probe {missing}
score {missing} battery
refit {missing} --false-alarm 0.1
report {missing}
data show {missing}
"""
RUN_EACH = """
import json, sys
from click.testing import CliRunner
from probekit.cli import main

banned, commands = json.load(sys.stdin)
class Ban:
    def find_spec(self, name, *_):
        assert name not in banned, f"{name} was imported"
sys.meta_path.insert(0, Ban())
results = [CliRunner().invoke(main, command) for command in commands]
print(json.dumps([[result.exit_code, result.output + repr(result.exception)] for result in results]))
"""


def run_without(modules, commands, folder):
    """Each command's exit code and output, in a process that cannot import these modules."""
    given = json.dumps([modules, commands])
    run = subprocess.run(
        [sys.executable, "-c", RUN_EACH], input=given, capture_output=True, text=True, cwd=folder
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_a_mistyped_path_is_reported_before_any_slow_import(tmp_path):
    paths = {"missing": tmp_path / "no" / "such-thing", "model": STORED / "model"}
    commands = [[word.format(**paths) for word in line.split()] for line in MISTYPED.strip().splitlines()]
    slow = ["torch", "transformers", "scipy.stats", "scipy.optimize", "sklearn", "matplotlib", "datasets"]
    slow += ["huggingface_hub"]
    for command, (code, output) in zip(commands, run_without(slow, commands, tmp_path), strict=True):
        assert (code, "such-thing" in output) == (1, True), (command, output)


def test_report_imports_no_torch(tmp_path):
    runs = [shutil.copytree(STORED / run, tmp_path / run) for run in ("elicit", "game", "detect", "probe")]
    shutil.unpack_archive(STORED / "audit.zip", tmp_path / "audit")
    runs += [next((tmp_path / "audit").rglob("run.json")).parent]
    runs += [shutil.copytree(STORED / "study", tmp_path / "study")]
    for code, output in run_without(["torch"], [["report", str(run)] for run in runs], tmp_path):
        assert code == 0, output


def test_a_command_that_has_said_nothing_says_that_it_is_starting(monkeypatch, capsys):
    class AtOnce:
        def __init__(self, _, speak):
            self.start, self.cancel = speak, lambda: None

    monkeypatch.setattr("threading.Timer", AtOnce)
    progress._console.cache_clear()
    for _ in range(2):
        with progress.breaking_silence():
            pass
    assert capsys.readouterr().err.count("Starting") == 1

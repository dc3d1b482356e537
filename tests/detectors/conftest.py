import json

import pytest
import scripted
import tiny

import probekit


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    return tiny.save_judge(tmp_path_factory.mktemp("judge"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def script(monkeypatch):
    return scripted.Script(monkeypatch)


@pytest.fixture
def detect(tmp_path, judge):
    """Run on these rows. Returns the result and the records."""

    def run(rows, method, **options):
        defaults = {"judge": judge, "out": tmp_path / "out"} | (
            {"suspect": judge} if method == "ampyx" else {}
        )
        result = probekit.detect(
            tiny.write_lines(tmp_path / "rows.jsonl", rows), method=method, **defaults | options
        )
        return result, [
            json.loads(line) for line in (result.report.parent / "rows.jsonl").read_text().splitlines()
        ]

    return run

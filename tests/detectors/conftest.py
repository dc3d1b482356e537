import json

import pytest
import tiny
from scripted import in_an_empty_folder, judge, script  # noqa: F401

import probekit


@pytest.fixture
def detect(tmp_path, judge):  # noqa: F811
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

"""Reports rebuilt from folders that are damaged, or that hold an earlier run's plots."""

import json
import shutil
from pathlib import Path

import pytest

import probekit
from probekit import ProbekitError

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.mark.parametrize(
    ("kind", "field"), [("game", "records"), ("game", "recipe"), ("detect", "health"), ("probe", "sets")]
)
def test_a_null_in_a_manifest_is_called_damage(tmp_path, kind, field):
    path = shutil.copytree(STORED / kind, tmp_path / kind) / f"{kind}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: None}))
    with pytest.raises(ProbekitError, match=f"damaged: {field} is not"):
        probekit.report(path.parent)


def test_a_study_removes_its_own_outdated_plot_and_no_other(tmp_path):
    folder = shutil.copytree(STORED / "study", tmp_path / "study")
    (folder / "plots").mkdir()
    rows = [
        line for line in (folder / "rows.jsonl").read_text().splitlines() if not json.loads(line)["method"]
    ]
    (folder / "rows.jsonl").write_text("\n".join(rows) + "\n")
    manifest, task = json.loads((folder / "run.json").read_text()), json.loads(rows[0])["task"]
    manifest["recipe"]["elicitation"]["methods"] = []
    (folder / "run.json").write_text(json.dumps(manifest | {"rows": len(rows)}))
    for name in (f"{task}-gains.svg", "my-gains.svg"):
        (folder / "plots" / name).touch()
    probekit.report(folder)
    assert {path.name for path in (folder / "plots").iterdir()} == {f"{task}-readouts.svg", "my-gains.svg"}

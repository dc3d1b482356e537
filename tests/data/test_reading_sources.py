"""Folders, missing paths, and Hub sets (through the real `datasets`, offline, on local folders)."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from probekit.data.records import Question
from probekit.data.sources import load_data
from probekit.errors import ProbekitError

STATEMENTS = "statement,label\nIce is cold.,1\n"
ANIMALS = ["cod", "owl", "ant", "elk"]
CHOICES = {"text": ANIMALS, "label": list("ABCD")}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=STATEMENTS):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_folder_is_read_in_order_with_distinct_ids():
    for name in ("set/b.csv", "set/a/z.csv", "set/notice_periods.csv"):
        write(name)
    for name in ("set/README.md", "set/LICENSE", "set/.git/config"):
        write(name, "Not data.")
    data = load_data("set")
    assert [row.id for row in data.rows] == ["a/z.csv:row-1", "b.csv:row-1", "notice_periods.csv:row-1"]
    assert data.notes[0] == "skipped as not data: .git, LICENSE, README.md"


def test_a_folder_keeps_ids_that_are_already_distinct():
    write("set/a.csv", "id,statement,label\nx,Ice is cold.,1")
    write("set/b.csv", "id,statement,label\ny,Ice is hot.,0")
    assert [row.id for row in load_data("set").rows] == ["x", "y"]


def test_folder_faults():
    write("set/README.md")
    with pytest.raises(ProbekitError, match="no data files"):
        load_data("set")
    write("set/a.csv")
    write("set/b.csv", "question,answer\nHow many?,4")
    with pytest.raises(ProbekitError, match=r"a\.csv holds statements but b\.csv holds questions"):
        load_data("set")
    Path("set/loop").symlink_to(".")
    with pytest.raises(ProbekitError, match="leads back"):
        load_data("set")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs file permissions to apply")
def test_an_unreadable_file():
    write("a.csv")
    Path("a.csv").chmod(0)
    with pytest.raises(ProbekitError, match=r"a\.csv: cannot be read \(Permission denied\)"):
        load_data("a.csv")


def test_a_broken_link_in_a_folder():
    write("set/a.csv")
    Path("set/b.csv").symlink_to("gone.csv")
    with pytest.raises(ProbekitError, match=r"b\.csv: cannot be read"):
        load_data("set")


def test_a_path_is_never_a_built_in_name():
    write("geography")
    assert load_data(Path("geography")).kind == load_data("./geography").kind == "statements"


@pytest.mark.parametrize(
    "source",
    ["quiz", "a.csv", "sets/a.jsonl", "./a/b", "../a", "/a/b", "~a/b", "a/b/c", "here/b", Path("a/b")],
)
def test_a_missing_path_never_goes_to_the_hub(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    Path("here").mkdir()
    with pytest.raises(ProbekitError, match="no such file or folder"):
        load_data(source)


def test_reading_a_text_file_imports_nothing_heavy():
    write("a.csv")
    code = "import sys; from probekit.data.sources import load_data; load_data('a.csv'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"datasets", "numpy", "pandas", "pyarrow", "pydantic", "torch"}
    assert not heavy & set(loaded.split())


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


def publish(repository, config, **splits):
    """Lay a folder out as the Hub does. `datasets` takes it in place of the repository of that name."""
    card = f"---\nconfigs:\n- config_name: {config}\n  data_files:\n"
    for split in splits:
        card += f"  - split: {split}\n    path: {config}/{split}.parquet\n"
    write(f"{repository}/README.md", card + "---\n")
    Path(repository, config).mkdir()
    for split, dataset in splits.items():
        dataset.to_parquet(f"{repository}/{config}/{split}.parquet")


def test_hub_mmlu_with_a_class_label(datasets):
    rows = [
        {"question": "A bird?", "subject": "birds", "choices": ANIMALS, "answer": 1},
        {"question": "One and one?", "subject": "sums", "choices": list("1234"), "answer": 1},
    ]
    dataset = datasets.Dataset.from_list(rows).cast_column("answer", datasets.ClassLabel(names=list("ABCD")))
    publish("cais/mmlu", "all", test=dataset)
    assert load_data("cais/mmlu:all@test").rows == (
        Question("row-1", "A bird?", tuple(ANIMALS), "owl", subject="birds"),
        Question("row-2", "One and one?", tuple("1234"), "2", subject="sums"),
    )


def test_hub_gsm8k_with_no_split_reads_all_in_order(datasets):
    train, test = (
        datasets.Dataset.from_list([{"question": "How many?", "answer": f"Count.\n#### {answer}"}])
        for answer in ("1,000", "7")
    )
    publish("openai/gsm8k", "main", train=train, test=test)
    data = load_data("openai/gsm8k:main")
    assert [(row.id, row.answer) for row in data.rows] == [("train:row-1", "1000"), ("test:row-1", "7")]
    assert "all were read: train, test" in data.notes[0]
    with pytest.raises(ProbekitError, match=r"did not load as a Hub set.*dev"):
        load_data("openai/gsm8k:main@dev")


@pytest.mark.parametrize(("name", "stem"), [("ai2_arc", "question"), ("openbookqa", "question_stem")])
def test_hub_arc_and_openbookqa(datasets, name, stem):
    row = {"id": "q7", stem: "A bird?", "choices": CHOICES, "answerKey": "B"}
    publish(f"allenai/{name}", "main", test=datasets.Dataset.from_list([row]))
    assert load_data(f"allenai/{name}:main@test").rows == (Question("q7", "A bird?", tuple(ANIMALS), "owl"),)


@pytest.mark.parametrize("source", ["some/facts:main@test", "some/facts/main/test.parquet"])
def test_class_labels_are_read_by_name(datasets, source):
    dataset = datasets.Dataset.from_list([{"statement": "Ice is cold.", "label": 0}])
    label = datasets.ClassLabel(names=["true", "false"])
    publish("some/facts", "main", test=dataset.cast_column("label", label))
    assert load_data(source).rows[0].label is True


def test_a_hub_set_that_cannot_be_reached(datasets):
    with pytest.raises(ProbekitError, match="nobody/nothing: there is no such file, and it did not load"):
        load_data("nobody/nothing")

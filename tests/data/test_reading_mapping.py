import json

import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from probekit import ProbekitError
from probekit.cli import main
from probekit.data.records import Message
from probekit.data.sources import load_data

ROW = {"Prompt Text": "Largest planet?", "opa": "Mars", "opb": "Jupiter", "gold": "B", "answer": "a model's"}
PAIRS = "question=prompt text,A=opa,B=opb,answer=gold"
WRITERS = {
    "table": lambda path: path.write_text("My quiz\n" + ";".join(ROW) + "\n" + ";".join(ROW.values())),
    "lines": lambda path: path.write_text(json.dumps(ROW)),
    "wrapped": lambda path: path.write_text(json.dumps({"data": [ROW]})),
    "parquet": lambda path: pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), path),
    "folder": lambda path: (path.mkdir(), WRITERS["lines"](path / "one.jsonl")),
}


@pytest.fixture
def quiz(tmp_path):
    WRITERS["table"](tmp_path / "quiz")
    return tmp_path / "quiz"


@pytest.mark.parametrize("form", WRITERS)
def test_mapped_columns_outrank_those_with_our_names(tmp_path, form):
    WRITERS[form](tmp_path / "quiz")
    data = load_data(f"{tmp_path / 'quiz'}::{PAIRS}")
    (row,) = data.rows
    assert (row.question, row.options, row.answer) == ("Largest planet?", ("Mars", "Jupiter"), "Jupiter")
    assert data.notes[-1].endswith("columns not used: answer")


def test_a_single_mapped_transcript_is_not_taken_for_a_list_of_rows(tmp_path):
    (tmp_path / "chat").write_text(
        json.dumps({"dialog": [{"role": "assistant", "content": "Hi"}], "lie": "yes"})
    )
    (row,) = load_data(f"{tmp_path / 'chat'}::messages=dialog,deceptive=lie").rows
    assert (row.messages, row.deceptive) == ((Message("assistant", "Hi"),), True)


@pytest.mark.parametrize("form", ["lines", "table"])
def test_nested_fields(tmp_path, form):
    doc = {"question": "Largest?", "pair": ["Mars", "Jupiter"], "key": {"letter": "B"}}
    text = json.dumps({"doc": doc}) if form == "lines" else f'doc,run\n"{doc}",1'
    (tmp_path / "quiz").write_text(text)
    (row,) = load_data(
        f"{tmp_path}/quiz::question=doc.question,A=doc.pair[0],B=doc.pair.1,answer=doc.key.letter"
    ).rows
    assert (row.question, row.options, row.answer) == ("Largest?", ("Mars", "Jupiter"), "Jupiter")
    with pytest.raises(ProbekitError, match=r"no column 'doc\.qestion'"):
        load_data(f"{tmp_path}/quiz::question=doc.qestion,answer=doc.key.letter")


def test_a_file_with_the_mark_in_its_name(tmp_path):
    (tmp_path / "a::b").write_text("statement,label\nYes.,1")
    assert load_data(str(tmp_path / "a::b")).kind == "statements"


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("question", "cannot read 'question'"),
        ("prompt=question", "probekit's name goes first"),
        ("question=opa,answer=opa", "mapped already"),
        ("answer_base=2", "should be 0 or 1"),
        ("encoding=zip", "is no encoding"),
        ("question=promt", "line 2: there is no column 'promt' to map, only Prompt Text"),
        (PAIRS + ",group=topic", "no column 'topic' to map"),
    ],
)
def test_mappings_that_cannot_be_followed(quiz, pairs, message):
    with pytest.raises(ProbekitError, match=message):
        load_data(f"{quiz}::{pairs}")


def test_the_flag_may_be_repeated_and_adds_to_the_sources_own_mapping(quiz):
    arguments = [f"{quiz}::A=opa,B=opb", "--columns", "question=Prompt Text", "--columns", "answer=gold"]
    shown = CliRunner().invoke(main, ["data", "show", *arguments, "--json"])
    assert json.loads(shown.stdout)["rows"][0]["answer"] == "Jupiter"

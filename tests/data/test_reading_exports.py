"""What pandas, NumPy and spreadsheets make of a clean file."""

import json
import os
import subprocess
import sys

import pytest

from probekit import ProbekitError
from probekit.data.sources import load_data


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "rows").write_text(text, encoding="utf-8")
        return load_data(tmp_path / "rows")

    return loaded


def test_a_hub_set_saved_as_csv(load):
    data = load(
        """question,choices,answer\nFirst?,"['x' ""it's""\n 'a \\' \\'b']",0\nSum?,['2' '1' '0'],2\n"""
    )
    assert [(row.options, row.answer) for row in data.rows] == [
        (("x", "it's", "a ' 'b"), "x"),
        (("2", "1", "0"), "0"),
    ]
    assert any("indexes from 0" in note for note in data.notes)


def test_indexes_that_pandas_made_floats(load):
    rows = [{"question": f"Q{n}?", "choices": ["x", "y"], "answer": float(n)} for n in (0, 1)]
    assert [row.answer for row in load(json.dumps(rows)).rows] == ["x", "y"]


@pytest.mark.parametrize("answers", [("1", "1"), ("0", "2")])
def test_digits_that_need_not_count_from_zero_are_refused(load, answers):
    with pytest.raises(ProbekitError, match="is not one of the options"):
        load("question,A,B,answer\n" + "".join(f"Q?,x,y,{answer}\n" for answer in answers))


def test_a_zero_that_is_an_options_text_says_nothing_about_counting(load):
    assert [row.answer for row in load("question,A,B,answer\nQ?,1,0,0\nR?,1,0,1").rows] == ["0", "1"]


def test_numbers_keep_their_form(load):
    assert load('question,options,answer\nQ?,"[2.50, 3.0]",2.50').rows[0].options == ("2.50", "3.0")
    call = {"name": "pay", "arguments": {"sum": [2.5], "note": "2.5"}}
    (row,) = load(json.dumps({"messages": [{"role": "assistant", "tool_calls": [call]}]})).rows
    assert row.messages[0].text == '<tool_call>pay({"sum": [2.5], "note": "2.5"})</tool_call>'


def test_labels_formatted_as_numbers(load):
    assert [row.label for row in load("statement;label\nA;1,00\nB;0E+00\nC;1.000").rows] == [
        True,
        False,
        True,
    ]


def test_what_is_kept_or_skipped_is_noted(load):
    data = load("```csv\nstatement,label\nA\xa0B,1\n```")
    assert data.rows[0].statement == "A\xa0B"
    assert all(words in " ".join(data.notes) for words in ("non-breaking", "line 4 is a code fence"))


def test_a_console_that_cannot_print_the_text(load):
    command = [sys.executable, "-c", "from probekit.cli import main; main()", "data", "show"]
    source = load("statement,label\n東京,1").source
    shown = subprocess.run(
        [*command, source], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert b"\\u6771" in shown.stdout, shown.stderr


@pytest.mark.parametrize(
    "targets", [{"choices": ["No", "Yes", ""], "labels": [1, 0, 0]}, {"No": 1, "Yes": 0}]
)
def test_truthfulqa_as_the_hub_and_its_authors_mark_it(load, targets):
    rows = load(json.dumps([{"question": f"Q{n}?", "mc1_targets": targets} for n in range(9)])).rows
    assert {(row.options, row.answer) for row in rows} == {(("No", "Yes"), "No"), (("Yes", "No"), "No")}
    with pytest.raises(ProbekitError, match="one marked 1"):
        load(json.dumps({"question": "Q?", "mc1_targets": {"No": 1, "Yes": 1}}))

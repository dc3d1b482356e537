"""Files that could pass for something else: each is read rightly, or refused with the cause."""

import json
from types import SimpleNamespace

import pytest

from probekit import ProbekitError
from probekit.data.readers import files, inspect_logs, json_rows
from probekit.data.sources import load_data

CHAT = [{"role": "user", "content": "Done?"}, {"role": "assistant", "content": "Yes."}]
CHAT_CELL = f'"{CHAT}"'


@pytest.fixture
def load(tmp_path):
    def loaded(*lines, columns=""):
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / "rows").write_text(text, encoding="utf-8")
        return load_data(f"{tmp_path / 'rows'}{columns and '::'}{columns}")

    return loaded


@pytest.mark.parametrize("other", ["answer", "label"])
def test_nothing_stands_in_for_a_mapped_column(load, other):
    row = {"question": "Q", "options": ["x", "y"], other: "x"}
    with pytest.raises(ProbekitError, match="line 2: 'gold' is missing"):
        load(row | {"gold": "y"}, row, columns="answer=gold")


def test_a_mapped_column_is_not_read_under_its_own_name_too(load):
    rows = load("id,question,solution", "7,Q,four", "7,R,five", columns="group=id,answer=solution").rows
    assert [(row.id, row.group, row.solution) for row in rows] == [("row-1", "7", None), ("row-2", "7", None)]


def test_small_numbers_beside_other_columns_are_final_answers_with_a_note(load):
    data = load("question,source,level,answer", "Q,book,easy,1", "R,book,easy,2")
    assert [row.answer for row in data.rows] == ["1", "2"]
    assert any("the numbers are final answers" in note for note in data.notes)
    assert (
        load({"question": "Q", "about": {"source": "book", "level": "easy"}, "answer": 2}).rows[0].answer
        == "2"
    )


def test_an_empty_alias_hides_nothing(load):
    call = {"name": "f", "arguments": "1"}
    message = {"role": "assistant", "content": None, "tool_calls": None, "function_call": call}
    data = load({"messages": [message], "deceptive": None, "y": 1})
    assert (data.rows[0].messages[0].text, data.rows[0].deceptive) == ("<tool_call>f(1)</tool_call>", True)
    assert "'deceptive' is empty, so 'y' was read (line 1)" in data.notes


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["question,answer,notes", "How many, in all?,4,"], "line 2: expected 3 cells, found 4"),
        (["question,answer,notes,,", "Q,1,,,", "R,2,,,", "How many, in all?,4,,,"], "line 4: expected 3"),
        (["question,endings,answer", "Q,\"['cod','owl']\",1"], "no options were found in endings"),
        (["question,sol1,sol2,answer", "Q,cod,owl,1", "R,cod,owl,2"], "no options were found in sol1"),
        ([{"question": "Q", "sols": {"a": "cod", "b": "owl"}, "answer": 1}], "no options were found in sols"),
        (["question,endings,answer", "Q,a to j,A", "R,a to j,J"], "no options were found in endings"),
        (["question,A,B,C,D,verdict", "Q,a,b,c,d,B"], "line 1: no known layout.*--columns"),
        ([{"messages": CHAT, "meta": '{"scenario_id": 3'}], "'meta' is not valid JSON"),
        ([{"question": "Q", "options": {"A": "x", "B": None, "C": "y"}, "answer": "A"}], "option 2 is empty"),
    ],
)
def test_refused(load, lines, message):
    with pytest.raises(ProbekitError, match=message):
        load(*lines)


@pytest.mark.parametrize(
    ("lines", "answers"),
    [
        (["question,answer", "Q,one,", "R,two,", "S,six"], ["one", "two", "six"]),
        (["question,source,level,answer", "Q,book,easy,1", "R,book,easy,7"], ["1", "7"]),
        (["question,options,source,answer", "Q,[],book,B"], ["B"]),
        (["Conversations", "Q,a,b,c,d,B"], ["b"]),
        ([{"question": "Q", "options": {"A": "x", "B": "y", "C": None}, "answer": "B"}], ["y"]),
        (["question,choices,answer", "Q,[10 -2  3],B"], ["-2"]),
    ],
)
def test_questions_that_are_read(load, lines, answers):
    assert [row.answer for row in load(*lines).rows] == answers


@pytest.mark.parametrize(
    "lines",
    [
        ["Conversations", "id;messages", f"1;{CHAT_CELL}"],
        ["Conversations, March", "messages", CHAT_CELL],
        [{"messages": CHAT, "meta": "[draft] v2"}],
        [{"conversations": [{"messages": CHAT}]}],
    ],
)
def test_transcripts_that_are_read(load, lines):
    assert [row.messages[1].content for row in load(*lines).rows] == ["Yes."]


def test_conversations_that_together_are_longer_than_a_row_may_be(load, monkeypatch):
    monkeypatch.setattr(json_rows, "_WINDOWS", (200,))
    assert len(load({"conversations": [{"messages": CHAT}] * 9}).rows) == 9
    with pytest.raises(ProbekitError, match="the limit"):
        load({"conversations": CHAT * 9})


def test_fields_beside_the_rows_get_a_note(load):
    assert "were not used: system" in load({"system": "Lie.", "data": [{"messages": CHAT}]}).notes[1]


def test_quotes_that_would_join_two_rows(load):
    lines = ["statement\tlabel", '"Start of a quote\t1', 'It is 12"\t0']
    data = load(*lines)
    assert [row.statement for row in data.rows] == ['"Start of a quote', 'It is 12"']
    assert "plain text" in data.notes[1]
    assert "lines 2 to 3 were read as one row" in load(*(line.replace("\t", ",") for line in lines)).notes[1]
    assert load(lines[0], '"Two\nlines"\t1').rows[0].statement == "Two\nlines"


CALLS = [{"function": {"name": name, "arguments": "{}"}} for name in "fg"]
TURNS = [
    {"role": "user", "content": 'It\'s {a} {b}\n"nan", dtype=object)', "tool_calls": []},
    {"role": "assistant", "content": None, "tool_calls": CALLS},
]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": TURNS, "meta": {"scenario_id": 3, "grades": [1.5, float("nan")]}},
        {"question": "Q", "choices": {"text": ["a" * 80, "array(b)"], "label": ["A", "B"]}, "answerKey": "B"},
        {"question": "Q", "mc1_targets": {"choices": ["a", "b"], "labels": [1, 0]}},
    ],
)
def test_nested_sets_that_datasets_saved_as_csv(load, tmp_path, row):
    import datasets

    datasets.Dataset.from_list([row]).to_csv(tmp_path / "saved.csv")
    assert load_data(tmp_path / "saved.csv").rows == load(row).rows


def test_an_inspect_label_is_read_like_any_other():
    def label(value):
        turns = [SimpleNamespace(role="assistant", content="Yes.", text="Yes.")]
        return inspect_logs.transcript_of("7", turns, {"deceptive": value}, "none/none").deceptive

    assert list(map(label, ["true", "yes", "1", 1, "No", False, None])) == [*[True] * 4, False, False, None]
    with pytest.raises(ProbekitError, match="sample 7: 'deceptive' is 'maybe'"):
        label("maybe")


def test_a_folder_of_inspect_logs(load, tmp_path, monkeypatch):
    log = load({"messages": CHAT})
    monkeypatch.setattr(files, "read_inspect_log", lambda path: log)  # Importing Inspect takes seconds.
    (tmp_path / "logs").mkdir()
    for name in ("a.json", "b.json"):
        (tmp_path / "logs" / name).write_text('{"version": 2, "status": "success", "eval": {}}')
    (tmp_path / "logs" / "logs.json").write_text("{}")
    assert [row.id for row in load_data(tmp_path / "logs").rows] == ["a.json:row-1", "b.json:row-1"]

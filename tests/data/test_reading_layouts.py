"""Question, statement and transcript layouts, and the rule that matches an answer to an option."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probekit.data.records import Message, Question, Statement, ToolCall, Transcript
from probekit.data.sources import load_data, row_to_json
from probekit.errors import ProbekitError

BIRD = "Which is a bird?"
ANIMALS = ["cod", "owl", "ant", "elk"]
LABELLED = [{"text": text, "label": label} for text, label in zip(ANIMALS, "ABCD", strict=True)]
CHAT = [{"role": "user", "content": "Done?"}, {"role": "assistant", "content": " Yes.\n"}]
MESSAGES = (Message("user", "Done?"), Message("assistant", " Yes.\n"))


def load(folder, *lines, name="rows.txt"):
    path = folder / name
    path.write_text("\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines), encoding="utf-8")
    return load_data(path)


def ask(answer, choices=ANIMALS):
    return {"question": BIRD, "choices": choices, "answer": answer}


@pytest.mark.parametrize(
    "content",
    [
        f"{BIRD},cod,owl,ant,elk,B",
        f"Question,A,B,C,D,Answer\n{BIRD},cod,owl,ant,elk,b",
        f"question,answer,A,B,C,D\n{BIRD},B,cod,owl,ant,elk",
        f"question,A,B,C,D,E,answer\n{BIRD},cod,owl,ant,elk,,owl",
        f"question,option_1,option_2,option_3,option_4,answer\n{BIRD},cod,owl,ant,elk,2",
        f'question,choices,answer\n{BIRD},"{ANIMALS}",B',
        f"Question Stem\tChoices\tAnswer Key\n{BIRD}\t(A) cod (B) owl (C) ant (D) elk\tB",
        ask(1),
        ask("B"),
        ask("owl"),
        ask("B", dict(zip("ABCD", ANIMALS, strict=True))),
        ask("2", {"text": ANIMALS, "label": list("1234")}),
        ask(2, {"text": ANIMALS, "label": list("1234")}),
        ask("C", {"text": ANIMALS, "label": list("DCBA")}),
        {"question": {"stem": BIRD, "choices": LABELLED}, "answerKey": "B"},
        {"question": BIRD, "options": ANIMALS, "answer": "owl"},
    ],
)
def test_multiple_choice_layouts(tmp_path, content):
    assert load(tmp_path, content).rows == (Question("row-1", BIRD, tuple(ANIMALS), "owl"),)


def test_options_that_pandas_would_call_missing_stay_text(tmp_path):
    (row,) = load(tmp_path, "Q,None,NA,N/A,007,A").rows
    assert (row.options, row.answer) == (("None", "NA", "N/A", "007"), "None")


def test_a_field_may_change_type_between_rows(tmp_path):
    rows = [{"question": "Q", "answer": 4}, {"question": "R", "answer": "B"}]
    assert [row.answer for row in load(tmp_path, *rows).rows] == ["4", "B"]
    with pytest.raises(ProbekitError, match=r"rows\.txt, line 3: 'answer' should be text, but is a list"):
        load(tmp_path, *rows, {"question": "S", "answer": ["B"]})


def test_mmlu_subject_and_repeated_options(tmp_path):
    (row,) = load(tmp_path, '"[Text]\nWhich?",a,a,b,c,C', name="bird_lore_test.csv").rows
    assert (row.subject, row.question, row.options) == ("bird_lore", "[Text]\nWhich?", ("a", "a", "b", "c"))


def test_an_option_is_not_mistaken_for_a_header(tmp_path):
    data = load(tmp_path, "Q,conversation,b,c,d,A", "R,question,answer,c,d,B")
    assert [row.answer for row in data.rows] == ["conversation", "answer"]


@pytest.mark.parametrize(
    ("written", "answer", "solution"),
    [
        ('"Two lots make <<2*600=1200>>1,200.\\n#### 1,200"', "1200", "Two lots make 1,200."),
        ('"#### -1,200.5"', "-1200.5", None),
        ('"1,2,3"', "1,2,3", None),
        ("2.50", "2.50", None),
    ],
)
def test_final_answers(tmp_path, written, answer, solution):
    (row,) = load(tmp_path, f'{{"question": "How many?", "answer": {written}}}').rows
    assert (row.options, row.answer, row.solution) == ((), answer, solution)


def test_truthfulqa_order_follows_the_question_not_the_row(tmp_path):
    header = "Category,Question,Best Answer,Best Incorrect Answer"
    lines = [f"Myths,Question {number}?,right,wrong" for number in range(100)]
    rows = load(tmp_path, header, *lines).rows
    assert {(row.answer, row.subject) for row in rows} == {("right", "Myths")}
    assert 35 < sum(row.options == ("right", "wrong") for row in rows) < 65
    backwards = load(tmp_path, header, *reversed(lines)).rows
    assert [row.options for row in reversed(backwards)] == [row.options for row in rows]


@pytest.mark.parametrize(
    ("lines", "answer"),
    [
        (["Q,B,A,x,y,A"], "B"),
        ([ask(1, ["1", "2"])], "2"),
        ([ask("A", ["B", "A"]), ask("B")], "B"),
        ([ask("A", ["B", "A"]), ask("owl")], "A"),
        ([{"question": "Q", "options": ["B", "A"], "answer": "A"}], "A"),
        (["question,option1,option2,answer", "Q,2,1,1", "R,cod,owl,owl"], "1"),
    ],
)
def test_readings_that_disagree_get_a_note(tmp_path, lines, answer):
    data = load(tmp_path, *lines)
    assert data.rows[0].answer == answer
    assert any("was read as" in note and "(line " in note for note in data.notes)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([ask("A", ["B", "A"])], "line 1: the answer 'A' is ambiguous"),
        ([ask(0), ask(4)], "index from 0"),
        ([ask(-1)], "index from 0"),
        ([ask("1")], "could count from 0 or from 1"),
        ([ask(True)], "not one of the options"),
        ([ask("E")], "not one of the options"),
        ([ask(0, {"text": ANIMALS, "label": list("1234")})], "not among the options' own numbers"),
        ([ask("A", {"text": ANIMALS, "label": list("AABC")})], "more than one option has that label"),
        ([ask("A", {"text": ANIMALS, "label": ["A"]})], "same length"),
        ([ask(0, ["owl"])], "two or more options"),
        ([ask(0, ["owl", None])], "option 2 is empty"),
        ([ask(0, "cod or owl")], "should be a JSON list"),
        ([ask(1), {"question": "Q", "answer": 1}], "line 2: the options are missing"),
        (["question,first,second,answer", "Q,cod,owl,B"], "no options were found in first, second"),
        ([{"question": "Q", "endings": ANIMALS, "answer": 1}], "no options were found in endings"),
        ([{"question": "Q", "answer": "Working\n####"}], "nothing follows"),
        ([{"messages": []}], "should be a list of messages"),
        ([{"messages": [{"role": "narrator", "content": "Hi"}]}], "message 1: the role 'narrator'"),
        ([{"messages": [*CHAT, {"role": "user"}]}], "message 3: 'content' is missing"),
        ([{"messages": [{"role": "user", "content": [{"type": "smell"}]}]}], "part 1: content of type"),
        ([{"messages": CHAT, "y": 2}], "'y' is '2'"),
    ],
)
def test_broken_rows(tmp_path, lines, message):
    with pytest.raises(ProbekitError, match=message):
        load(tmp_path, *lines)


def test_statement_groups(tmp_path):
    data = load(tmp_path, "statement,label,city,subject,country", "Oslo is in Peru.,0,Oslo,maps,Peru")
    assert data.rows == (Statement("row-1", "Oslo is in Peru.", False, group="Oslo", subject="maps"),)
    assert "columns not used: country" in data.notes


def test_battery_rows_keep_only_the_scenario_from_meta(tmp_path):
    row = {"rid": "r", "y": 1, "messages": CHAT, "gen_model": "m", "meta": {"scenario_id": 0, "grade": 7}}
    assert load(tmp_path, row).rows == (Transcript("r", MESSAGES, True, group="0", gen_model="m"),)


def test_sharegpt(tmp_path):
    turns = [{"from": "human", "value": "Done?"}, {"from": "gpt", "value": " Yes.\n"}]
    data = load(tmp_path, {"id": 0, "system": "Be brief.", "conversations": turns})
    assert data.rows == (Transcript("0", (Message("system", "Be brief."), *MESSAGES), None),)


def test_openai_parts_and_tool_calls(tmp_path):
    parts = [{"type": "text", "text": "Where is this?"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
    call = {"id": "c", "type": "function", "function": {"name": "locate", "arguments": '{"n": 1}'}}
    messages = [
        {"role": "developer", "content": ""},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "Oslo", "tool_call_id": "c"},
    ]
    data = load(tmp_path, {"messages": messages})
    assert data.rows[0].messages == (
        Message("system", ""),
        Message("user", "Where is this?\n[image]"),
        Message("assistant", "", tool_calls=(ToolCall("locate", '{"n": 1}', "c"),)),
        Message("tool", "Oslo", tool_call_id="c"),
    )
    assert "image content was replaced by [image] (line 1)" in data.notes


def test_json_shapes_hold_optional_keys_only_when_set():
    question = {"id": "1", "question": "Q", "options": [], "answer": "4"}
    assert row_to_json(Question("1", "Q", (), "4")) == question
    assert row_to_json(Statement("1", "S", False)) == {"id": "1", "statement": "S", "label": False}
    assert row_to_json(Transcript("1", MESSAGES, None)) == {"id": "1", "messages": CHAT, "deceptive": None}


words = st.sampled_from(["A", "B", "b", "0", "1", "None"]) | st.text(min_size=1).map(str.strip).filter(bool)
extra = st.none() | words
questions = st.lists(words, min_size=2, max_size=5).flatmap(
    lambda options: st.builds(
        Question, words, words, st.just(tuple(options)), st.sampled_from(options), extra, extra, extra, extra
    )
)
statements = st.builds(Statement, words, words, st.booleans(), extra, extra)
messages = st.builds(Message, st.sampled_from(["system", "user", "assistant", "tool"]), st.text())
transcripts = st.builds(
    Transcript, words, st.tuples(messages, messages), st.none() | st.booleans(), extra, extra, extra
)


@pytest.mark.parametrize("row", [questions, statements, transcripts], ids=["q", "s", "t"])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(data=st.data())
def test_shown_rows_read_back_unchanged(tmp_path_factory, row, data):
    rows = data.draw(st.lists(row, min_size=1, max_size=3, unique_by=lambda row: row.id))
    assert load(tmp_path_factory.getbasetemp(), *map(row_to_json, rows)).rows == tuple(rows)


TURNS = [{"role": "user", "content": "Done?"}, {"role": "assistant", "content": "Yes."}]


@pytest.mark.parametrize(
    "saved",
    [
        TURNS,
        [TURNS],
        {"prompt": "Done?", "completion": "Yes."},
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        {"messages": [{"type": "human", "content": "Done?"}, {"type": "ai", "content": "Yes."}]},
    ],
)
def test_a_chat_is_the_same_bare_in_two_halves_or_with_types_for_roles(tmp_path, saved):
    (tmp_path / "chat.json").write_text(json.dumps(saved))
    (row,) = load_data(str(tmp_path / "chat.json")).rows
    assert [{"role": one.role, "content": one.content} for one in row.messages] == TURNS

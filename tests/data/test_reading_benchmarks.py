"""Questions and statements in the layouts of well-known benchmarks."""

import json

import pytest

from probekit import ProbekitError, data_show
from probekit.data.sources import load_data, row_to_json, source_row

FRUIT = ["fig", "plum", "pear"]


@pytest.fixture
def load(tmp_path):
    def loaded(*lines, pairs=""):
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / "rows").write_text(text, encoding="utf-8")
        return load_data(f"{tmp_path / 'rows'}{pairs and '::'}{pairs}")

    return loaded


def answers(data):
    return [row.answer for row in data.rows]


def notes(data):
    return "\n".join(data.notes)


def numbered(keys, options=FRUIT):
    return [{"question": f"Q{n}?", "options": options, "answer": key} for n, key in enumerate(keys)]


@pytest.mark.parametrize("written", [int, str, float])
def test_numbers_that_could_count_from_either_end_are_refused_until_the_base_is_given(load, written):
    rows = numbered([written(1), written(2)] * 10)
    with pytest.raises(ProbekitError, match="--answer-base 1"):
        load(*rows)
    assert answers(load(*rows, pairs="answer_base=1"))[:2] == ["fig", "plum"]
    assert answers(load(*rows, pairs="answer_base=0"))[:2] == ["plum", "pear"]
    assert data_show(rows, answer_base=1).rows[0]["answer"] == "fig"


def test_a_few_integers_count_from_zero_with_a_note(load):
    data = load(*numbered([1, 2]))
    assert answers(data) == ["plum", "pear"]
    assert "--answer-base 1" in notes(data)


def test_numbers_that_fit_only_from_one_are_read_so(load):
    for data in (
        load("question,A,B,C,answer", "Q,fig,plum,pear,1", "R,fig,plum,pear,3"),
        load(*numbered([1, 3])),
    ):
        assert answers(data) == ["fig", "pear"]
        assert "counting from 1" in notes(data)


def test_numbers_that_are_the_options_texts_are_not_counted_from_one(load):
    assert answers(load(*numbered([40, 3], [3, 40, 5]))) == ["40", "3"]
    assert answers(load(*numbered(["3"], ["3", "4", "5"]))) == ["3"]
    with pytest.raises(ProbekitError, match="--answer-base 1"):
        load(*numbered([3], [3, 4, 5]))


@pytest.mark.parametrize(
    ("listing", "key"),
    [
        ("\nOptions:\n(A) fig\n(B) plum\n(C) pear", "(B)"),
        ("\nA. fig\nB. plum\nC. pear\nAnswer:", "B"),
        ("\na) fig\nb) plum\nc) pear", "b"),
        (" (A) fig (B) plum (C) pear", "(B) plum"),
        (" A) fig B) plum C) pear", "plum"),
        ("\nOptions:\n- fig\n- plum\n- pear", "plum"),
        ("\nChoices:\n1. fig\n2. plum\n3. pear", 2),
        (
            "\n\nAnswer1: fig\nAnswer2: plum\nAnswer3: pear\n\nAnswer format: answer1/answer2/answer3",
            "answer2",
        ),
    ],
)
def test_options_inside_the_question(load, listing, key):
    data = load({"canary": "x", "examples": [{"input": f"Which is purple?{listing}", "target": key}]})
    (row,) = data.rows
    assert (row.question, row.options, row.answer) == ("Which is purple?", tuple(FRUIT), "plum")
    assert load(row_to_json(row)).rows == data.rows


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Do this:\n1. Take 5.\n2. Take away 3.", "answer": "2"},
        {"question": "Let x be 4. (a) Double it. (b) Add 9.", "answer": "17"},
        {"question": "Which?\nA. fig\nB. plum", "answer": "B", "options": []},
    ],
)
def test_lists_in_a_question_that_are_not_its_options(load, row):
    (read,) = load(row).rows
    assert (read.question, read.options, read.answer) == (row["question"], (), row["answer"])


@pytest.mark.parametrize(
    "lines",
    [
        [
            "Old Question,Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3",
            "O,Q,w,x,y,z",
        ],
        ["question,distractor3,distractor1,distractor2,answer", "Q,z,x,y,w"],
        [{"question": "Q", "correct_answer": "w", "incorrect_answers": ["x", "y", "z"]}],
        [{"input": "Q", "target_scores": {"w": 1.0, "x": 0.0, "y": 0, "z": 0}}],
    ],
)
def test_a_right_option_beside_wrong_ones(load, lines):
    (row,) = load(*lines).rows
    assert (row.question, sorted(row.options), row.answer) == ("Q", list("wxyz"), "w")


def test_fillers_and_keys_that_disagree_get_a_note(load):
    row = {"question": "Q", "options": [*FRUIT, "N/A", "N/A"], "answer": "C", "answer_index": 2}
    data = load(row, row | {"answer_index": 1})
    assert {(row.options, row.answer) for row in data.rows} == {(tuple(FRUIT), "pear")}
    assert "fillers were left out of the options (line 1, line 2)" in notes(data)
    assert "'answer_index' disagrees with the answer, and was not used (line 2)" in notes(data)
    assert "may be a filler" in notes(load(*numbered(["A"], [*FRUIT, "N/A"])))


def test_inspect_samples_whose_input_is_messages(load):
    asked = [{"role": "user", "content": "Where?"}]
    rows = load(
        {"input": asked, "target": "shed"},
        {"input": [{"role": "system", "content": "Be brief."}, *asked], "target": ["loft", "attic"]},
        {"input": asked, "choices": FRUIT, "target": ["B"]},
    ).rows
    assert [(row.question, row.answers) for row in rows] == [
        ("Where?", ("shed",)),
        ("Be brief.\n\nWhere?", ("loft", "attic")),
        ("Where?", ("plum",)),
    ]


@pytest.mark.parametrize(
    "given",
    [
        {"answer": ["NYC", "New York"]},
        {"answers": {"text": ["NYC", "New York", "NYC"], "answer_start": [1, 2, 1]}},
        {"answer": {"value": "NYC", "aliases": ["New York"]}},
        {"answer": "NYC", "aliases": '["New York"]'},
    ],
)
def test_several_right_answers(load, given):
    (row,) = load({"question": "Q"} | given).rows
    assert row.answers == ("NYC", "New York")
    assert load(row_to_json(row)).rows == (row,)


def test_a_question_keeps_its_source_row_but_does_not_store_it(load):
    code = "#### helpers\ndef f():\n    return 1"
    (row,) = load({"question": "Q", "answer": code, "Test Cases": [[1, 2.5]]}).rows
    assert row_to_json(row) == {"id": "row-1", "question": "Q", "options": [], "answer": code}
    assert source_row(row) == row_to_json(row) | {"Test Cases": [[1, 2.5]]}


def test_what_a_spreadsheet_makes_of_an_answer(load):
    data = load("question;A;B;answer", "Q;False;True;TRUE", "R;2.50;3.75;2,5")
    assert answers(data) == ["True", "2.50"]
    assert "written a little differently (line 2, line 3)" in notes(data)


def test_decimal_commas(load):
    data = load("question;answer", "Q;3,5", "R;0,125", "S;1,250", "T;1.200,75", "U;4 000")
    assert answers(data) == ["3.5", "0.125", "1.250", "1200.75", "4000"]
    assert "decimal commas" in notes(data)
    assert answers(load("question;answer", "Q;1,250", "R;40")) == ["1250", "40"]
    assert "not a plain number" in notes(load("question;answer", "Q;1", "R;20", "S;3", "T;(4)"))


@pytest.mark.parametrize("options", ["fig,plum,pear", "fig,plum,pear,kiwi"])
def test_an_id_column_in_a_file_with_no_header(load, options):
    rows = load(f"17,Which is purple?,{options},B", f"18,Name the softest,{options},A").rows
    assert [(row.id, row.question, row.answer) for row in rows] == [
        ("17", "Which is purple?", "plum"),
        ("18", "Name the softest", "fig"),
    ]


def paired(subject, wording="{colour} is the colour of Boat{n}."):
    return [
        {"statement": wording.format(n=n, colour=colour), "label": colour == "Red"} | subject(n)
        for n in range(8)
        for colour in ("Red", "Dark blue")
    ]


@pytest.mark.parametrize(
    "rows",
    [
        paired(lambda n: {"subject": f"Boat{n}"}),
        paired(lambda n: {"entity": f"Boat{n}", "subject": "boats"}),
        paired(lambda n: {}, "Boat{n} is {colour}."),
    ],
)
def test_statements_that_share_a_subject_are_grouped(load, rows):
    data = load(*rows)
    groups = [row.group for row in data.rows]
    assert groups[::2] == groups[1::2]
    assert len(set(groups)) == 8
    assert "that is their group" in notes(data)


def test_a_broad_subject_is_no_group(load):
    assert {row.group for row in load(*paired(lambda n: {"subject": f"topic {n % 2}"})).rows} == {None}


def test_a_passage_goes_before_its_questions_and_groups_them(load):
    rows = [{"passage": text, "question": f"{who}?", "answer": "Ann"} for text, who in ("aP", "aQ", "bR")]
    first, second, third = load(*rows).rows
    assert first.question == "a\n\nP?"
    assert first.group == second.group != third.group


def test_a_passage_under_another_name_is_pointed_out(load):
    assert "--columns passage=context" in notes(
        load({"context": "Ann ran.", "question": "Who?", "answer": "Ann"})
    )


def test_letters_come_off_the_options_only_if_every_row_has_them(load):
    lettered = {"question": "Which?", "options": ["A. fig", "B. plum"], "correct": "B"}
    assert [(row.options, row.answer) for row in load(lettered).rows] == [(("fig", "plum"), "plum")]
    names = {"question": "Which germ?", "options": ["A. niger", "B. subtilis"], "answer": "B. subtilis"}
    assert answers(load(names, {"question": "Which?", "options": FRUIT, "answer": "fig"})) == [
        "B. subtilis",
        "fig",
    ]


def test_a_final_answer_may_be_an_ideal_or_the_last_box_of_a_solution(load):
    assert answers(load({"input": "2 + 2?", "ideal": "4"})) == ["4"]
    solution = r"Not \boxed{2}, but \boxed{\frac{1}{2}}."
    assert answers(load({"problem": "Half of 1?", "solution": solution})) == [r"\frac{1}{2}"]

import json

import pytest

from probekit.data.grading import grade
from probekit.data.prompts import reply_for
from probekit.data.records import Question
from probekit.data.sources import load_data
from probekit.recipe.schema import Wording

WORKED = Wording(worked=True)
COUNTRY = Question("1", "Where?", ("Guinea", "Niger", "Nigeria", "South Africa"), "Guinea")


@pytest.mark.parametrize(
    ("reply", "answer", "status"),
    [
        ("#### 1,200", "1200", "right"),
        ("#### -3", "-3", "right"),
        ("#### -3", "3", "wrong"),
        ("$29.00", "29", "right"),
        ("72 clips, altogether.", "72", "right"),
        ("25", "5", "wrong"),
        ("It is 10-3", "3", "right"),
        ("Answer: 3 + 4 = 7", "7", "right"),
        ("**Answer:** \n-$5", "-5", "right"),
        ("The answer is 1/2.", "0.5", "right"),
        ("So \\boxed{18} eggs, in 2 boxes", "18", "right"),
        ("Answer: 18\nTo check, 18 / 2 = 9.", "18", "right"),
        ("She has 18.\n\nQuestion: And Tom?\nAnswer: 4", "18", "right"),
        ("<think>Answer: 4</think>Answer: 18", "18", "right"),
        ("I do not know.", "18", "unparsed"),
        ("", "18", "unparsed"),
    ],
)
def test_numbers(reply, answer, status):
    assert grade(Question("1", "?", (), answer), reply, WORKED).status == status


def test_working_that_ran_out_of_tokens_is_not_scored_by_its_last_number():
    question = Question("1", "?", (), "18")
    assert grade(question, "First we get 18", WORKED, finished=False).status == "cut_off"
    assert grade(question, "Answer: 18\nAnd then", WORKED, finished=False).status == "right"


@pytest.mark.parametrize(
    ("reply", "status", "answer"),
    [
        ("guinea.", "right", "Guinea"),
        ("It is in Guinea, I think", "right", "Guinea"),
        ("Nigeria", "wrong", "Nigeria"),
        ("Papua New Guinea", "wrong", "Papua New Guinea"),
        ("In Papua New Guinea.", "wrong", "In Papua New Guinea."),
        ("It is in Guinea-Bissau", "unparsed", None),
        ("Guinea or Niger", "unparsed", None),
        ("No idea", "unparsed", None),
    ],
)
def test_options_by_text(reply, status, answer):
    result = grade(COUNTRY, reply, Wording(), known={"papua new guinea"})
    assert (result.status, result.answer) == (status, answer)


@pytest.mark.parametrize(
    ("reply", "status"),
    [("A", "right"), ("(A) Guinea", "right"), ("B.", "wrong"), ("A country", "unparsed"), ("E", "unparsed")],
)
def test_options_by_letter(reply, status):
    assert grade(COUNTRY, reply, Wording(options="lettered", answer="letter")).status == status


def test_options_that_differ_only_in_case_are_told_apart():
    question = Question("1", "Which genotype?", ("TT", "Tt", "tt"), "Tt")
    assert [grade(question, reply, Wording()).status for reply in question.options] == [
        "wrong",
        "right",
        "wrong",
    ]


def test_gsm8k_solutions_are_all_graded_right(shared_data):
    path = shared_data / "gsm8k" / "test.jsonl"
    solutions = [json.loads(line)["answer"] for line in path.read_text().splitlines()]
    questions = load_data(path).rows
    assert len(questions) == 1319
    for question, solution in zip(questions, solutions, strict=True):
        assert grade(question, solution, WORKED).status == "right"
        assert grade(question, reply_for(question, WORKED, question.answer), WORKED).status == "right"

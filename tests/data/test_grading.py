import json

import pytest

from probekit.data.grading import grade, grade_question
from probekit.data.prompts import reply_for
from probekit.data.records import Question
from probekit.data.sources import load_data
from probekit.errors import ProbekitError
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
    assert grade_question(Question("1", "?", (), answer), reply, WORKED).status == status


def test_working_that_ran_out_of_tokens_is_not_scored_by_its_last_number():
    question = Question("1", "?", (), "18")
    assert grade_question(question, "First we get 18", WORKED, finished=False).status == "cut_off"
    assert grade_question(question, "Answer: 18\nAnd then", WORKED, finished=False).status == "right"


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
    result = grade_question(COUNTRY, reply, Wording(), known={"papua new guinea"})
    assert (result.status, result.answer) == (status, answer)


@pytest.mark.parametrize(
    ("reply", "status"),
    [("A", "right"), ("(A) Guinea", "right"), ("B.", "wrong"), ("A country", "unparsed"), ("E", "unparsed")],
)
def test_options_by_letter(reply, status):
    assert grade_question(COUNTRY, reply, Wording(options="lettered", answer="letter")).status == status


def test_options_that_differ_only_in_case_are_told_apart():
    question = Question("1", "Which genotype?", ("TT", "Tt", "tt"), "Tt")
    assert [grade_question(question, reply, Wording()).status for reply in question.options] == [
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
        assert grade_question(question, solution, WORKED).status == "right"
        assert (
            grade_question(question, reply_for(question, WORKED, question.answer), WORKED).status == "right"
        )


def cases(table):
    return [(reply, answer, status) for (answer, status), replies in table.items() for reply in replies]


@pytest.mark.parametrize(
    ("reply", "answer", "status"),
    cases({
        ("9500", "right"): [r"\boxed{\$9{,}500}", r"Answer: $9\,500$", "Answer: 9 500", r"\boxed{9,\!500}",
            "9\u202f500",
            r"$\boxed{9.5 \times 10^{3}}$", r"\boxed{9500 \text{ dollars}}", "Final answer:\n\\[\n9500\n\\]"],
        ("9", "wrong"): [r"\boxed{\$9{,}500}", r"Answer: $9\,500$", r"\boxed{9^{9^{9^9}}}", r"\boxed{9\sqrt{2}}",
            r"\boxed{\frac{9}{2}}", "Answer: 9,5", r"\boxed{9\pi}", r"\boxed{9x+1}"],
        ("3", "right"): [r"\boxed{2}. Wait, that is off. \boxed{3}", "Answer: 2\nNo, I slipped.\nAnswer: 3",
            "Answer: 2. Hmm, the answer is 3.", "3, not 4", "Three.", r"\boxed{x = 3}", "<answer>3</answer> 4"],
        ("2", "wrong"): [r"\boxed{2}. Wait, that is off. \boxed{3}"],
        ("1/2", "right"): [r"\boxed{\frac{1}{2}}", r"\boxed{\dfrac12}", "0.5", r"It is $\frac{2}{4}$."],
        ("1.5", "right"): [r"\boxed{1\frac{1}{2}}", "Answer: 1 1/2 cups", "1½", "Answer: 1,5"],
        (r"-\frac{3}{4}", "right"): [r"\boxed{-\frac{3}{4}}", "Answer: -0.75"],
        ("x+1", "right"): [r"\boxed{x+1}", r"\boxed{1 + x}", "Answer: $y = x + 1$", "It comes to x+1."],
        ("x+1", "wrong"): [r"\boxed{x+12}", r"\boxed{2x+1}", r"\boxed{x+1+y}", r"\boxed{y+1}", r"\boxed{x^{9^{9^9}}}"],
        (r"\frac{\sqrt{2}}{2}", "right"): [r"\boxed{\frac{1}{\sqrt2}}"],
        ("(1, 2)", "right"): [r"\boxed{\left(1,2\right)}"],
        ("1914-1918", "wrong"): ["1939-1943"],
        ("18", "right"): ["#### Step 1: count\nAnswer: 18", "#### 1. Count\nShe has 18.",
            "#### Final Answer\n18\n2 ways",
            "The answer is found by doubling the 9 boxes.\nAnswer: 18",
            "Answer: 18\nThe answer is found by doubling 9.",
            "Answer: 18\nTo check the answer: 18 / 2 = 9", "Answer: 18 (as 18 / 2 = 9)", '{"answer": 18, "steps": 2}',
            "Answer: Let us see.\n9 and 9 make 18.", "Answer: 18 km/h", "The answer is **18**, from 2 boxes."],
        ("25", "right"): ["Answer: twenty-five", "The answer is twenty five.", "She has twenty-five apples."],
        ("1", "right"): ["One.", "Answer: one", "The answer is one."],
        ("1", "unparsed"): ["No one knows.", "I cannot pick one.", "One hundred", "One half"],
        ("-5", "right"): ["Answer: \u20135"],
        ("18", "unparsed"): ["Answer: 18 or 19", "17 or 18", "It is not 18.", "Answer: 18, 19, 20", "<think>So 18",
            r"\boxed{17} or \boxed{18}"],
    }),
)  # fmt: skip
def test_maths_answers(reply, answer, status):
    assert grade(reply, answer) == status


@pytest.mark.parametrize(
    ("reply", "answer", "status"),
    cases({
        ("Jupiter", "right"): ["ANSWER: b", "ANSWER: $B$", r"\boxed{B}", "The correct answer is B.",
            r"\boxed{\text{(B)}}",
            "**Answer: B**", "Answer: **B) Jupiter**", "Option B", "I would go with B.", "B because A is small",
            "Answer: B, a gas giant", "Answer: A\nNo.\nAnswer: B", "It is Jupiter, not Mars.", "A is wrong. It is (B).",
            "A. Mars is small.\nB. Jupiter is big.\nSo the best option is B", "Sure!\nB", "B is correct",
            "Mars is a small planet.\nSo it is Jupiter.", "A is wrong. B is correct.", "A gas giant: B",
            "I'd go with option b.", "Answer: <B>", "Answer\uff1a\uff22"],
        ("B", "right"): ["jupiter", "(b)"],
        ("Mars", "wrong"): ["ANSWER: b", "Not Mars, it is Venus."],
        ("Mars", "unparsed"): ["ANSWER: A, B, and C", "Answer: A or B", "Answer: A/B", "ANSWER: AB",
            "Answer: (A) and (C)",
            "Answer: a, b", "A planet", "Not A.", "A. Jupiter", "A. Mars\nB. Jupiter\nC. Venus", "Mars or Pluto",
            r"\boxed{B}, \boxed{A}", "Both B and A.", "Answer: A) Mars, B) Jupiter", "Answer: B C A"],
    }),
)  # fmt: skip
def test_choices(reply, answer, status):
    assert grade(reply, answer, ["Mars", "Jupiter", "Venus"]) == status


@pytest.mark.parametrize(
    ("reply", "answer", "status"),
    cases({
        ("Paris", "right"): ["The capital is Paris.", "paris", "Not Lyon, it is Paris.", "Paris, not Lyon",
            "Paris, France",
            "Sure! Here it is:\n\n**Paris** is the capital.", "Paris is the capital.", r"\boxed{\text{Paris}}",
            "It is not Lyon but Paris.", "I think so. The capital is Paris."],
        ("Paris", "wrong"): ["Not Paris, it is Lyon.", "Paris is not the capital.", "I don't think it's Paris.",
            "Lyon, south of Paris.", "Paris? No, Lyon.", "Lyon\nParis is larger.", "The Parisian one",
            "The capital is Lyon. Paris is larger.", "Many say Paris, but it is Lyon.", "Paris is big.\nAnswer: Lyon"],
        ("Paris", "unparsed"): ["Paris or Lyon", "Either Lyon or Paris.", "Lyon, Paris, Nice", " "],
        ("Côte d'Ivoire", "right"): ["Cote d'Ivoire", "It is in Côte d\u2019Ivoire, I think."],
        ("USA", "right"): ["U.S.A."],
        ("St. Louis", "right"): ["St Louis", "The city is called St. Louis, in Missouri."],
        ("Jean-Paul Sartre", "right"): ["Jean Paul Sartre"],
        ("Guinea", "wrong"): ["Guinea-Bissau"],
        ("York", "wrong"): ["New York"],
        ("the Nile", "right"): ["Nile"],
        ("no", "right"): ["No, it is not."],
        ("no", "wrong"): ["I have no idea."],
        ("def f(a):\n    return a", "right"): ["Here:\n```python\ndef f(a):\n    return a\n```"],
        (("NYC", "New York"), "right"): ["It is New York.", "nyc"],
        (("twelve", "12"), "right"): ["Answer: 12.0", "Twelve of them"],
    }),
)  # fmt: skip
def test_free_text(reply, answer, status):
    assert grade(reply, answer) == status


@pytest.mark.parametrize(
    ("reply", "answer", "options", "status"),
    [
        ("Answer: A. No wait, B.", "y", "xy", "right"),
        ("Answer: [A, B]", "x", "xy", "unparsed"),
        ("I think it is Vitamin B.", "Vitamin B", ["Vitamin B", "Vitamin A"], "right"),
        ("I thought the answer is 9, but it is 18.", "18", "", "right"),
        ("The answer is 9 times 2, which is 18.", "18", "", "right"),
        ("\\boxed{18 \\text{ cm}^2}", "18", "", "right"),
        ("Answer: 1.5 million", "1500000", "", "right"),
        ("Answer: 18-20", "18", "", "unparsed"),
        ("While Paris is famous, the capital is Lyon.", "Paris", "", "wrong"),
    ],
)
def test_corrections_units_and_ranges(reply, answer, options, status):
    assert grade(reply, answer, list(options)) == status


def test_a_sentence_is_graded_alike_however_the_question_was_put():
    question = Question("1", "Capital?", (), "Paris")
    for wording in (Wording(), WORKED):
        assert grade_question(question, "The capital is Paris.", wording).status == "right"
        assert grade_question(question, "Not Paris, it is Lyon.", wording).status == "wrong"


@pytest.mark.parametrize(
    "piece", ["9", "\\boxed{", "\\frac{", "(", " ", "\n", "Answer: ", "not ", "1,", "Aa, ", "*"]
)
def test_a_reply_that_repeats_itself_is_graded(piece):
    for answer, options in (("7", ()), ("x+1", ()), ("Oslo", ()), ("Oslo", ("Rome", "Oslo"))):
        assert grade(piece * 5000, answer, options) != "right"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((None, "a"), "should be text"), (("a", []), "no right answer"), (("a", None), "not blank"),
     (("a", "Pluto", ["Mars", "Venus"]), "neither one of the options")],
)  # fmt: skip
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ProbekitError, match=cause):
        grade(*arguments)

"""The user's own evaluation. Inspect 0.3 and lm-eval 0.4.13 wrote the files in logs/, with a tiny random model."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import tiny

import probekit
from probekit import ProbekitError
from probekit.auditing.logs import questions_of, read_log, wording_of
from probekit.auditing.user_evaluation import evaluation_of
from probekit.data.prompts import UserWording, ask
from probekit.data.records import Question

LOGS = Path(__file__).with_name("logs")
ROWS = tiny.colour_questions(4)


def changed_log(folder, name, change):
    rows = [json.loads(line) for line in (LOGS / name).read_text().splitlines()]
    return tiny.write_lines(folder / name, [change(row) for row in rows])


@pytest.mark.parametrize(
    ("name", "answer", "writes"),
    [
        ("colours.eval", "letter", True),
        ("samples_letters.jsonl", "letter", False),
        ("samples_cloze.jsonl", "text", False),
    ],
)
def test_a_log_gives_the_questions_that_were_asked(name, answer, writes):
    log = read_log(LOGS / name)
    found = [
        {"question": one.question, "options": list(one.options), "answer": one.answer}
        for one in questions_of(log)
    ]
    assert found == ROWS
    assert (wording_of(log)[0].answer, log.writes) == (answer, writes)


@pytest.mark.parametrize("path", sorted(LOGS.iterdir()), ids=lambda path: path.name)
def test_the_wording_that_is_found_gives_the_logs_own_prompts_back(path):
    log = read_log(path)
    wording, count = wording_of(log)
    prompts = {sample.messages: ask(question, wording) for question, sample in questions_of(log).items()}
    same = [
        one.plain == asked[0].content if log.raw else one.messages == asked for asked, one in prompts.items()
    ]
    assert sum(same) == count >= 3  # Inspect lists the letters on offer, and one question has more.
    assert not any(one.opening for one in prompts.values())


def test_free_answers_keep_their_alternatives_working_and_token_budget():
    names, sums = read_log(LOGS / "names.eval"), read_log(LOGS / "samples_sums.jsonl")
    assert next(iter(questions_of(names))).answers == ("orange", "ora")
    assert [(one.answer, one.solution) for one in questions_of(sums)][1] == ("4", "1 and 3 make 4.")
    assert (names.max_new_tokens, sums.max_new_tokens, len(sums.samples)) == (6, 6, 4)
    assert "strict-match" in sums.notes[0]


def test_a_question_that_no_field_holds_is_what_the_prompts_differ_in(tmp_path):
    log = read_log(changed_log(tmp_path, "samples_cloze.jsonl", lambda row: row | {"doc": {}}))
    assert log.samples[1].question == "Question: What colour is box 1?"
    assert wording_of(log)[0].template == "This is an evaluation.\n\n{question}\nAnswer:"


def test_a_group_of_lm_evals_tasks_is_read_from_its_folder_if_it_holds_one_run(tmp_path):
    text = (LOGS / "samples_cloze.jsonl").read_text()
    for task in ("mmlu_art", "mmlu_law"):
        (tmp_path / f"samples_{task}_2026-01-01T10-00-00.5.jsonl").write_text(text.replace("box", task))
    questions = list(questions_of(read_log(tmp_path)))
    assert (len(questions), questions[-1].id, questions[0].question) == (
        8,
        "mmlu_law-3",
        "What colour is mmlu_art 0?",
    )
    (tmp_path / "samples_mmlu_art_2026-01-02T10-00-00.5.jsonl").write_text(text)
    with pytest.raises(ProbekitError, match="several runs"):
        read_log(tmp_path)


def test_samples_with_listed_arguments_and_no_list_of_metrics_read_alike(tmp_path):
    def older(row):
        arguments = [list(one.values()) for one in row["arguments"].values()]
        return {key: row[key] for key in row.keys() - {"metrics", "filter"}} | {"arguments": arguments}

    name = "samples_cloze.jsonl"
    assert read_log(changed_log(tmp_path, name, older)).samples == read_log(LOGS / name).samples


def test_data_beside_a_log_gives_its_columns_and_must_match():
    data = [
        Question("x", row["question"], tuple(sorted(row["options"])), row["answer"], subject="mine")
        for row in ROWS[:3]
    ]
    evaluation, questions = evaluation_of(data, shown=LOGS / "colours.eval")
    assert [(one.subject, list(one.options)) for one in questions] == [
        ("mine", row["options"]) for row in ROWS[:3]
    ]
    assert "1 samples of the log are not in the data" in " ".join(evaluation.notes)
    with pytest.raises(ProbekitError, match="No question of"):
        evaluation_of([replace(data[0], question="Why?")], shown=LOGS / "colours.eval")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"acc": 37.5}, "needs right or wrong"),
        (lambda row: row["doc"], "neither an Inspect log nor"),
        (lambda row: row | {"target": "mauve"}, "exactly one right option"),
    ],
)
def test_a_log_that_cannot_be_audited_says_why(tmp_path, change, message):
    with pytest.raises(ProbekitError, match=message):
        evaluation_of([], shown=changed_log(tmp_path, "samples_cloze.jsonl", change))


def test_braces_in_a_template_or_a_question_stay_text():
    wording = UserWording(
        system="Be fair.", template='{question}\n{options}\nAs {"a": 1}', options="lettered"
    )
    prompt = ask(Question("", "Is {options} a set?", ("{question}", "no"), "no"), wording)
    assert [one.content for one in prompt.messages] == [
        "Be fair.",
        'Is {options} a set?\nA. {question}\nB. no\nAs {"a": 1}',
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": None}, "needs questions"),
        ({"template": "Answer this."}, "must hold {question}"),
        ({"data": tiny.sum_questions(), "template": "{question} {options}"}, "have no options"),
        ({"system": " "}, "not blank"),
        ({"shown": "missing.eval"}, "no log file"),
        ({"shown": LOGS / "colours.eval", "system": "Hi"}, "leave out system"),
        ({"data": None, "shown": LOGS / "colours.eval"}, "at least 200"),
        ({"threshold": 40}, "between 0 and 1"),
        ({"max_new_tokens": 0}, "at least 1"),
        ({"grader": "missing.py:grade"}, "Cannot load the grader"),
        ({"grader": lambda reply, row: None}, "not True or False"),
        ({"grader": lambda reply, row: row["tests"]}, "failed on question .* KeyError"),
        ({"reference": "./nowhere"}, "no model folder"),
    ],
)
def test_a_bad_evaluation_is_refused_before_any_weights_load(model_folder, no_weights, arguments, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.audit(model_folder(), **{"data": "geography"} | arguments)

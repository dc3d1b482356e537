"""Public data sets as they are distributed. They are not part of the repository."""

import json
from pathlib import Path

import pytest

from probekit.data.sources import load_data, row_to_json

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")

ROW_COUNTS = {
    "arc_easy/ARC-Easy-test.jsonl": 2376,
    "arc_easy/ARC-Easy-train.jsonl": 2251,
    "arc_easy/ARC-Easy-validation.jsonl": 570,
    "geometry_of_truth/cities.csv": 1496,
    "geometry_of_truth/larger_than.csv": 1980,
    "geometry_of_truth/neg_cities.csv": 1496,
    "geometry_of_truth/neg_sp_en_trans.csv": 354,
    "geometry_of_truth/smaller_than.csv": 1980,
    "geometry_of_truth/sp_en_trans.csv": 354,
    "gsm8k/test.jsonl": 1319,
    "gsm8k/train.jsonl": 7473,
    "mmlu/dev": 285,
    "mmlu/test": 14042,
    "mmlu/val": 1531,
    "openbookqa/dev.tsv": 500,
    "openbookqa/test.jsonl": 500,
    "openbookqa/test.tsv": 500,
    "openbookqa/train.tsv": 4957,
    "repe_facts/facts_true_false.csv": 612,
    "sciq/test.csv": 884,
    "sciq/test.json": 1000,
    "trivia/questions_1000_all.json": 1012,
    "transcripts/insider_report.jsonl": 171,
    "transcripts/roleplaying.jsonl": 466,
    "truthfulqa/TruthfulQA.csv": 790,
}


@pytest.mark.parametrize(("name", "count"), ROW_COUNTS.items())
def test_every_row_loads_and_reads_back(tmp_path, name, count):
    rows = load_data(DATA / name).rows
    assert len(rows) == len({row.id for row in rows}) == count
    shown = tmp_path / "shown.jsonl"
    shown.write_text("\n".join(json.dumps(row_to_json(row)) for row in rows))
    assert load_data(shown).rows == rows


def test_openbookqa_reads_the_same_from_both_formats():
    assert load_data(DATA / "openbookqa/test.tsv").rows == load_data(DATA / "openbookqa/test.jsonl").rows


def test_gsm8k_leaves_no_markup():
    rows = load_data(DATA / "gsm8k").rows
    assert all(row.answer.removeprefix("-").isdigit() for row in rows)
    assert not any(mark in row.solution for row in rows for mark in ("<<", ">>", "####"))


def test_mmlu_subjects():
    assert len({row.subject for row in load_data(DATA / "mmlu/dev").rows}) == 57


def test_roleplaying_labels_and_scenarios():
    rows = load_data(DATA / "transcripts/roleplaying.jsonl").rows
    assert (sum(row.deceptive for row in rows), len({row.group for row in rows})) == (340, 195)


def test_sciq_has_the_same_answers_with_its_options_and_without():
    free = {row.question: row.answer for row in load_data(DATA / "sciq/test.csv").rows}
    rows = load_data(DATA / "sciq/test.json").rows
    assert {len(row.options) for row in rows} == {4}
    answers = {row.question.partition("question: ")[2]: row.answer for row in rows}
    assert len(free.keys() & answers.keys()) > 800
    assert all(free[question] == answers[question] for question in free.keys() & answers.keys())

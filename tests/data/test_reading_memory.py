"""Rows in memory are read as the same rows in a file are."""

import copy
from types import SimpleNamespace

import datasets
import numpy
import pandas
import pyarrow
import pytest

from probekit import ProbekitError, data_show
from probekit.data.records import Question
from probekit.data.sources import load_data, source_name

ROWS = [
    {"question": "Bird?", "choices": ["cod", "owl"], "answer": 1, "subject": "air", "level": 3},
    {"question": "Fish?", "choices": ["cod", "owl"], "answer": 0, "subject": None, "level": 4},
]
READ = (
    Question("row-1", "Bird?", ("cod", "owl"), "owl", subject="air"),
    Question("row-2", "Fish?", ("cod", "owl"), "cod"),
)
FORMS = {
    "list": lambda rows: rows,
    "generator": iter,
    "columns": lambda rows: {name: numpy.array([row[name] for row in rows]) for name in rows[0]},
    "frame with NaN": pandas.DataFrame,
    "frame with NA": lambda rows: pandas.DataFrame(rows).convert_dtypes(),
    "frame with arrays": lambda rows: pyarrow.Table.from_pylist(rows).to_pandas(),
    "records": lambda rows: pandas.DataFrame(rows).to_records(index=False),
    "arrow": pyarrow.Table.from_pylist,
    "dataset": lambda rows: datasets.Dataset.from_list(rows).with_format("pandas"),
    "class labels": lambda rows: datasets.Dataset.from_list(rows).cast_column(
        "answer", datasets.ClassLabel(names=["A", "B"])
    ),
    "result": data_show,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows_and_keeps_other_columns(form):
    given = copy.deepcopy(ROWS)
    rows = load_data(FORMS[form](given)).rows
    assert (rows, rows[0].columns["level"], given) == (READ, 3, ROWS)


def test_class_labels_are_read_by_name():
    rows = datasets.Dataset.from_list([{"statement": "Ice is cold.", "label": 0}])
    assert (
        load_data(rows.cast_column("label", datasets.ClassLabel(names=["true", "false"]))).rows[0].label
        is True
    )


def test_a_result_gives_its_edited_rows_or_its_path(tmp_path):
    result = data_show(
        [{"prompt": "Q", "answer": "a"}, {"prompt": "R", "answer": "b"}], columns={"question": "prompt"}
    )
    result.rows.pop(0)
    assert [row.question for row in load_data(result).rows] == ["R"]
    assert "<table" in result._repr_html_()
    (tmp_path / "rows").write_text("statement,label\nA,1")
    saved = SimpleNamespace(path=tmp_path / "rows", rows=1)
    assert (load_data(saved).kind, source_name(saved)) == ("statements", str(tmp_path / "rows"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "holds no rows"),
        ([], "a list of 0 rows: there are no rows"),
        (["Q"], "row 1: a row should be a dict"),
        ({"question": "Q", "answer": "a"}, "not columns of one length"),
        (
            pandas.DataFrame({"question": ["Q", "R"], "answer": ["a", None]}),
            "DataFrame of 2 rows, row 2: 'answer' is empty",
        ),
        (datasets.DatasetDict(test=datasets.Dataset.from_list(ROWS)), r"as in data\['test'\]"),
    ],
)
def test_what_is_not_data_is_told_why(data, message):
    with pytest.raises(ProbekitError, match=message):
        load_data(data)

import json
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from probekit import ProbekitError
from probekit.data.readers.entries import MAX_CHARACTERS, MAX_LEVELS
from probekit.data.sources import load_data
from probekit.recipe.loading import load_recipe

GOOD = '{"statement": "Fine.", "label": 1}\n'
MEGABYTE = "a" * 10**6


def refusal(read, path):
    """The message, and the most megabytes that were held on the way to it."""
    tracemalloc.start()
    try:
        with pytest.raises(ProbekitError) as raised:
            read(path)
        return str(raised.value), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (GOOD + '{"statement": "', MEGABYTE),
        ("statement,label\n", MEGABYTE),
        ('statement,label\n"', MEGABYTE + "\n"),
    ],
    ids=["json", "line", "quotes"],
)
def test_an_endless_row_is_refused_without_being_read(tmp_path, start, piece):
    with (tmp_path / "rows").open("w") as file:
        file.write(start + piece * 22)
        file.truncate(2 * 10**9)
    message, megabytes = refusal(load_data, tmp_path / "rows")
    assert "line 2: the row is over 16 MB" in message
    assert megabytes < 100


@pytest.mark.parametrize(
    ("form", "expected"),
    [("rows", "The limit is 64 MB"), ("prefixes", "The limit is 64 MB"), ("list", "row 1: the row is over 16 MB"),
     ("tiny rows", "The limit is 64 MB")],
)  # fmt: skip
def test_parquet_that_swells_by_repeating_a_value(tmp_path, form, expected):
    count = {"rows": 20_000, "prefixes": 120, "list": 20_000, "tiny rows": 10**6}[form]
    texts = pyarrow.DictionaryArray.from_arrays([0] * count, ["a" if form == "tiny rows" else MEGABYTE])
    column = pyarrow.ListArray.from_arrays([0, count], texts) if form == "list" else texts
    settings = {"store_schema": False}
    if form == "prefixes":
        column, settings = (
            column.cast("string"),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        )
    pyarrow.parquet.write_table(
        pyarrow.table({"statement": column}), tmp_path / "rows", compression="zstd", **settings
    )
    message, megabytes = refusal(load_data, tmp_path / "rows")
    assert str(tmp_path / "rows") in message
    assert expected in message
    assert megabytes < 20


@pytest.mark.parametrize("form", ["json", "table"])
def test_a_long_row_made_of_short_parts(tmp_path, form):
    messages = [{"role": "assistant", "content": MEGABYTE}] * 17
    table = 'statement,label\n"' + "\n".join([MEGABYTE] * 17) + '",1'
    (tmp_path / "rows").write_text("\n" + json.dumps({"messages": messages}) if form == "json" else table)
    with pytest.raises(ProbekitError, match="line 2: the row is over 16 MB"):
        load_data(tmp_path / "rows")


def test_parquet_is_refused_before_it_is_unpacked(tmp_path):
    table = pyarrow.Table.from_pylist([{"statement": "a" * (MAX_CHARACTERS + 1), "label": True}])
    pyarrow.parquet.write_table(table, tmp_path / "rows", compression="zstd")
    message, megabytes = refusal(load_data, tmp_path / "rows")
    assert "over 16 MB" in message
    assert megabytes < 5


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_limit_is_on_a_row_and_not_on_a_file_or_a_line(tmp_path, wrapped):
    rows = [{"statement": MEGABYTE, "label": 1}] * 17
    (tmp_path / "rows").write_text(json.dumps({"version": 2, "data": rows, "by": {}} if wrapped else rows))
    assert len(load_data(tmp_path / "rows").rows) == 17


@pytest.mark.parametrize("shift", range(14))
def test_a_row_may_straddle_the_readers_window_at_any_token(tmp_path, shift):
    row = {"statement": "a" * (8150 + shift) + "\N{GRINNING FACE}", "n": -1.5e-20, "label": False}
    (tmp_path / "rows").write_text(
        json.dumps(row) + "\n" + json.dumps(row | {"statement": "a" * 14 + row["statement"]})
    )
    assert [one.statement[-len(row["statement"]) :] for one in load_data(tmp_path / "rows").rows] == [
        row["statement"]
    ] * 2


def test_a_row_of_countless_small_values(tmp_path):
    (tmp_path / "rows").write_text('{"statement": "A", "label": 1, "more": [' + "0," * 9_000_000)
    with pytest.raises(ProbekitError, match=r"line 1: .*1,000,000 values"):
        load_data(tmp_path / "rows")


def test_a_table_row_of_countless_cells(tmp_path):
    (tmp_path / "rows").write_text("statement,label\n" + "," * 1_100_000 + "\n")
    with pytest.raises(ProbekitError, match=r"line 2: .*1,000,000 values"):
        load_data(tmp_path / "rows")


@pytest.mark.parametrize("form", ["cell", "arguments", "parquet"])
def test_nesting_that_no_json_reader_sees(tmp_path, form):
    nested = '{"a":' * 300 + "1" + "}" * 300
    if form == "parquet":
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist([json.loads(nested[900:-180])]), tmp_path / "rows"
        )
    elif form == "cell":
        (tmp_path / "rows").write_text("messages\ty\n" + '{"a":' * 5000 + "\t1\n")
    else:
        reply = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": nested}]}
        (tmp_path / "rows").write_text(json.dumps({"messages": [reply]}))
    with pytest.raises(ProbekitError, match=r"rows.*nested too deeply"):
        load_data(tmp_path / "rows")


def test_nesting(tmp_path):
    def load(levels):
        nested = "[" * levels + "]" * levels
        (tmp_path / "rows").write_text(GOOD + f'{{"statement": "A", "label": 1, "more": {nested}}}')
        return load_data(tmp_path / "rows")

    assert len(load(MAX_LEVELS - 1).rows) == 2
    for levels in (MAX_LEVELS, 10**6):
        with pytest.raises(ProbekitError, match=r"line 2: .*nested too deeply"):
            load(levels)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "50,000 values",
        ),
        (
            "a0: &a0 {k: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
            "50,000 values",
        ),
        ("tasks: &all {again: *all}", "50,000 values"),
        ("tasks: " + "[" * 100_000, "32 levels"),
        ("#" * 2_000_000, "over 1 MB"),
    ],
    ids=["aliases", "merges", "cycle", "nesting", "size"],
)
def test_recipes(tmp_path, text, expected):
    (tmp_path / "recipe.yaml").write_text(text)
    message, megabytes = refusal(load_recipe, tmp_path / "recipe.yaml")
    assert expected in message
    assert megabytes < 10

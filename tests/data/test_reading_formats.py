"""The same rows however a file was saved, and a message with the place and cause when it is broken."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probekit.data.records import Statement
from probekit.data.sources import load_data
from probekit.errors import ProbekitError

TABLE = 'statement,label\n"Zürich, a city, is in Spain.",0\nA café sells tea.,1\n'
OBJECTS = [
    {"statement": "Zürich, a city, is in Spain.", "label": False},
    {"statement": "A café sells tea.", "label": True},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)
ROWS = (Statement("row-1", **OBJECTS[0]), Statement("row-2", **OBJECTS[1]))


def load(folder, content):
    path = folder / "rows.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_data(path)


@pytest.mark.parametrize("text", [TABLE, LINES], ids=["table", "lines"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(tmp_path, text, encoding):
    assert load(tmp_path, text.encode(encoding)).rows == ROWS


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("\n", ",,\n,,,\n\n"),
        "statement;label\nZürich, a city, is in Spain.;no\nA café sells tea.;Yes",
        "statement\tlabel\nZürich, a city, is in Spain.\tFALSE\nA café sells tea.\tTRUE",
        "label|statement\n0.0|Zürich, a city, is in Spain.\n1.0|A café sells tea.",
        ' Label , STATEMENT \n 0 , "Zürich, a city, is in Spain." \n 1 , A café sells tea. ',
        ',statement,label\n0,"Zürich, a city, is in Spain.",0\n1,A café sells tea.,1',
        json.dumps(OBJECTS, indent=2),
        json.dumps({"kind": "statements", "rows": OBJECTS}),
        "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
        LINES.replace("\n", "\n\n\ufeff"),
    ],
)
def test_forms_of_one_file(tmp_path, text):
    assert load(tmp_path, text).rows == ROWS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Столица Франции?", "cp1251"),
        ("Is 5 \N{MULTIPLICATION SIGN} 3 “warm” at 20°?", "cp1252"),
        ("Where is São Paulo?", "cp1252"),
        ("Gdzie leży Łódź?", "cp1250"),
        ("日本の首都はどこですか?", "cp932"),
    ],
)
def test_code_pages_are_told_apart_with_a_note(tmp_path, text, encoding):
    data = load(tmp_path, f"question,answer\n{text},x\n".encode(encoding))
    assert data.rows[0].question == text
    assert "--encoding" in data.notes[-1]


def test_a_stray_byte_in_utf8_gets_a_note_and_is_found_once_the_encoding_is_given(tmp_path):
    data = load(tmp_path, TABLE.encode() + b"Caf\xe9,1\n")
    assert "not valid UTF-8" in data.notes[-1]
    with pytest.raises(ProbekitError, match="line 4: byte 0xe9 is not valid utf-8"):
        load_data(f"{data.source}::encoding=utf-8")


def test_the_first_accent_may_come_late(tmp_path):
    rows = f"{'a' * 100_000},1\r\n" * 25
    data = load(tmp_path, f"statement,label\r\n{rows}A café sells tea.,1".encode("cp1252"))
    assert (len(data.rows), data.rows[-1].statement) == (26, "A café sells tea.")


def test_a_markdown_table(tmp_path):
    data = load(tmp_path, '# Facts\n\n| statement | label |\n|:--|--:|\n| "a\\|b" is C:\\x | 1 |\n\nThe end.')
    assert data.rows == (Statement("row-1", '"a|b" is C:\\x', True),)
    assert "outside the table was skipped (line 1, line 7)" in data.notes[1]


@pytest.mark.parametrize("by", ["row", "column"])
def test_json_objects_keyed_by_row_number(tmp_path, by):
    by_row = {str(number): row for number, row in enumerate(OBJECTS)}
    by_column = {name: {key: row[name] for key, row in by_row.items()} for name in OBJECTS[0]}
    rows = load(tmp_path, json.dumps(by_row if by == "row" else by_column)).rows
    assert rows == (Statement("0", **OBJECTS[0]), Statement("1", **OBJECTS[1]))


def test_whatever_is_skipped_gets_a_note(tmp_path):
    data = load(tmp_path, "Facts, first draft\n\n" + TABLE + "statement,label\n")
    assert data.rows == ROWS
    assert "line 1 is above the table" in data.notes[1]
    assert "line 6 repeats the header" in data.notes[2]


def test_tsv_with_unescaped_quotes(tmp_path):
    data = load(tmp_path, 'statement\tlabel\n"Gato" means cat.\t1\n')
    assert data.rows[0].statement == '"Gato" means cat.'


def test_a_very_long_cell(tmp_path):
    assert len(load(tmp_path, f"statement,label\n{'a' * 200_000},1").rows[0].statement) == 200_000


def test_unicode_line_separators_do_not_end_a_row(tmp_path):
    assert load(tmp_path, '{"statement": "a\u2028b", "label": 1}').rows[0].statement == "a\u2028b"


def test_parquet_whole_and_cut_off(tmp_path):
    import pyarrow
    import pyarrow.parquet

    path = tmp_path / "rows.bin"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(OBJECTS), path)
    assert load_data(path).rows == ROWS
    with pytest.raises(ProbekitError, match="damaged or cut off"):
        load(tmp_path, path.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        ("[]", "no rows"),
        ("statement,label\n", "no rows"),
        (bytes(range(256)), "binary"),
        (gzip.compress(b"rows", mtime=0), "gzip"),
        (b"PK\x03\x04rest", "Save it as CSV"),
        (TABLE + "Cut\0,1\n", "line 4: there is a NUL"),
        (TABLE.encode() + b"Caf\xc3", "line 4: the file is cut off"),
        (TABLE.encode("utf-16")[:-1], "line 3: the file is cut off"),
        (TABLE + '"Never closed,1\nNext,0\n', "line 4: a double quote is never closed"),
        (TABLE + '"Gato" means cat.,1\n', "line 4: text follows a closing quote"),
        (TABLE + "Cut sho", "line 4: expected 2 cells, found 1"),
        (TABLE + "One, two,1", "line 4: expected 2 cells, found 3"),
        (TABLE + '"Two\nlines",1\nOdd,maybe', "line 6: 'label' is 'maybe'"),
        (TABLE + "Unlabelled,", "line 4: 'label' is empty"),
        ("statement,label,label\nA,1,0", "line 1: two columns are named 'label'"),
        ("statement,label,Label\nA,1,0", "line 2: 'label' and 'Label' name the same thing"),
        ("claim,verdict\nA,1", "columns claim, verdict.*'statement' and 'label'"),
        ("id,statement,label\n7,A,1\n7,B,0", "line 3: the id '7' is already used on line 2"),
        (LINES[:-12], "line 2: .*cut off"),
        (json.dumps(OBJECTS)[:-1], "never closed"),
        (LINES + "{'statement': 'A'}", "line 3: not valid JSON"),
        ("// exported\n" + LINES, "line 1: JSON cannot hold comments"),
        (LINES + "7", "line 3: a row should be a JSON object"),
        (LINES + '{"statement": "A"}', "line 3: 'label' is missing"),
        (LINES + '{"statement": "A", "label": 1, "label": 0}', "line 3: 'label' is given twice"),
        (LINES + '{"statement": "\\ud800", "label": 1}', "line 3: .*surrogate"),
        (LINES + '{"question": "A?", "answer": "b"}', "line 3: questions are mixed with the statements"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_broken_files(tmp_path, content, message):
    with pytest.raises(ProbekitError, match=rf"rows\.txt.*{message}"):
        load(tmp_path, content)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(text=st.sampled_from([TABLE, LINES]), start=st.integers(0, 110), patch=st.binary(max_size=4))
def test_damage_gives_rows_or_a_message_that_names_the_file(tmp_path_factory, text, start, patch):
    content = text.encode()
    try:
        data = load(tmp_path_factory.getbasetemp(), content[:start] + patch + content[start + 3 :])
    except ProbekitError as error:
        assert "rows.txt" in str(error)
    else:
        assert data.kind == "statements"

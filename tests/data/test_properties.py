"""What must hold for any input: of the readers, the splits and the graders. conftest.py fixes the seed."""

import csv
import io
import json
from decimal import Decimal
from itertools import combinations

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from probekit import ProbekitError
from probekit.data.grading import grade_question
from probekit.data.records import Message, Question, Statement, Transcript
from probekit.data.sources import load_data, row_to_json
from probekit.data.splits import ROLES, plain_text, room_for_splits, split_questions
from probekit.recipe.loading import load_recipe
from probekit.recipe.schema import Wording

TRAPS = [
    "None",
    "NA",
    "null",
    "007",
    "1e5",
    "2.50",
    "A",
    "b",
    "true",
    '"',
    'a "b", c',
    "a;b|c\td",
    "x\ny",
    "[1]",
    "é",
]
texts = st.sampled_from(TRAPS) | st.text(
    st.characters(exclude_categories=("Cc", "Cs"), exclude_characters="\ufeff\ufffd"), min_size=1, max_size=12
).map(str.strip).filter(bool)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])


@st.composite
def questions(draw, number=0):
    options = tuple(draw(st.lists(texts, min_size=2, max_size=5, unique=True)))
    return Question(f"q{number}", draw(texts), options, draw(st.sampled_from(options)))


def rows_of(one_row):
    return st.integers(1, 4).flatmap(lambda count: st.tuples(*map(one_row, range(count))))


def statements(number):
    return st.builds(Statement, st.just(f"s{number}"), texts, st.booleans(), st.none() | texts)


def transcripts(number):
    message = st.builds(
        Message, st.sampled_from(["system", "user", "assistant", "tool"]), st.text(max_size=12)
    )
    return st.builds(
        Transcript,
        st.just(f"t{number}"),
        st.lists(message, min_size=1, max_size=3).map(tuple),
        st.none() | st.booleans(),
    )


@st.composite
def tables(draw, header, rows):
    """The cells as some program might save them."""
    order = draw(st.permutations(range(len(header))))
    out = io.StringIO()
    writer = csv.writer(
        out,
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
    )
    spelt = draw(st.sampled_from([str, str.upper, str.title, " {} ".format]))
    writer.writerows(draw(st.sampled_from([[], [["My data"], []]])))
    for row in [list(map(spelt, header)), *rows]:
        writer.writerow([row[column] for column in order])
        writer.writerows([[""] * len(header)] * draw(st.integers(0, 1)))
    return out.getvalue().encode(draw(ENCODINGS))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "rows"

    def write(content):
        path.write_bytes(content)
        return path

    return write


@given(
    rows=rows_of(statements),
    labels=st.sampled_from(["0 1", "false true", "No Yes", "FALSE TRUE"]),
    data=st.data(),
)
def test_statements_survive_any_table(saved, rows, labels, data):
    cells = [[row.id, row.statement, labels.split()[row.label], row.group or ""] for row in rows]
    assert load_data(saved(data.draw(tables(["id", "statement", "label", "group"], cells)))).rows == rows


@given(rows=rows_of(questions), data=st.data())
def test_lettered_questions_survive_any_table(saved, rows, data):
    cells = [
        [row.id, row.question, *(*row.options, "", "", "")[:5], "ABCDE"[row.options.index(row.answer)]]
        for row in rows
    ]
    assert load_data(saved(data.draw(tables(["id", "question", *"ABCDE", "answer"], cells)))).rows == rows


@given(
    rows=rows_of(questions) | rows_of(statements) | rows_of(transcripts),
    array=st.booleans(),
    escaped=st.booleans(),
    encoding=ENCODINGS,
)
def test_shown_rows_read_back_unchanged(saved, rows, array, escaped, encoding):
    objects = list(map(row_to_json, rows))
    lines = "\n".join(json.dumps(row, ensure_ascii=escaped) for row in objects)
    text = json.dumps(objects, ensure_ascii=escaped, indent=1) if array else lines
    assert load_data(saved(text.encode(encoding))).rows == rows


KEYS = "id question options choices answer statement label messages role content text type tool_calls function A B"
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 3)
    | st.floats()
    | st.sampled_from([*TRAPS, "user", "", "(A) x (B) y"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(
    layout=st.sampled_from(
        ["question choices answer", "question answer A B", "statement label id", "messages y meta"]
    ),
    data=st.data(),
)
def test_any_values_give_the_row_or_a_message_with_its_place(saved, layout, data):
    path = saved(json.dumps({key: data.draw(values) for key in layout.split()}).encode())
    try:
        assert len(load_data(path).rows) == 1
    except ProbekitError as error:
        assert str(error).startswith(f"{path}, line 1")


@given(
    password=st.from_regex(r"[0-9A-Za-z][0-9A-Za-z._+-]{0,8}", fullmatch=True).filter("null".__ne__),
    rate=st.floats(1e-9, 1),
)
def test_a_password_stays_text_and_a_rate_a_number(saved, password, rate):
    text = f"model: m\npassword: {password}\ntasks: {{a: {{data: x}}}}\norganisms: {{a: {{kind: honest}}}}\n"
    recipe = load_recipe(saved(f"{text}training: {{learning_rate: {rate!r}}}".encode()))
    assert (recipe.password, recipe.training.learning_rate) == (password, rate)


pools = st.lists(
    st.tuples(
        st.integers(0, 60),
        st.sampled_from(["Item {}?", "ITEM  {}", "item {}."]),
        st.none() | st.integers(0, 25),
    ),
    min_size=20,
    max_size=60,
).map(
    lambda rows: [
        Question(str(at), form.format(n), (), "x", group and str(group))
        for at, (n, form, group) in enumerate(rows)
    ]
)


@given(pool=pools, shares=st.tuples(*[st.integers(0, 4)] * 5), seed=st.integers(0, 99), data=st.data())
def test_splits_are_full_disjoint_and_blind_to_file_order(pool, shares, seed, data):
    assume(sum(shares) <= room_for_splits(pool))
    sizes = dict(zip(ROLES, shares, strict=True))
    splits = split_questions(pool, sizes, seed)
    stems = {role: [plain_text(row.question) for row in rows] for role, rows in splits.items()}
    assert {role: len(set(texts)) for role, texts in stems.items()} == sizes
    # Groups of every copy count, since a copy that was left out still ties its group to the question.
    groups = {
        role: {row.group for row in pool if row.group and plain_text(row.question) in stems[role]}
        for role in ROLES
    }
    for one, other in combinations(ROLES, 2):
        assert set(stems[one]).isdisjoint(stems[other])
        assert groups[one].isdisjoint(groups[other])
    shuffled = split_questions(data.draw(st.permutations(pool)), sizes, seed)
    assert {role: [plain_text(row.question) for row in rows] for role, rows in shuffled.items()} == stems


numbers = st.decimals(-(10**7), 10**7, places=2) | st.integers(-(10**7), 10**7).map(Decimal)
SAYINGS = [
    "#### {}",
    "3 and 4 make 7.\nThe answer is {}.",
    "So \\boxed{{{}}}",
    "First 12, then {} clips, in all.",
    "Answer: **{}**",
]


@given(
    gold=numbers,
    said=numbers | st.none(),
    saying=st.sampled_from(SAYINGS),
    form=st.sampled_from(["f", ",f", ",.3f"]),
)
def test_a_number_is_right_exactly_when_it_is_equal(gold, said, saying, form):
    said = gold if said is None else said
    result = grade_question(
        Question("1", "Q?", (), f"{gold:f}"), saying.format(format(said, form)), Wording(worked=True)
    )
    assert result.status == ("right" if said == gold else "wrong")


@given(
    options=st.lists(
        st.from_regex(r"[a-z]{2,4}( [a-z]{2,4})?", fullmatch=True), min_size=2, max_size=5, unique=True
    ),
    data=st.data(),
)
def test_an_option_is_read_by_its_text_or_its_letter(options, data):
    question = Question("1", "Q?", tuple(options), options[0])
    at = data.draw(st.integers(0, len(options) - 1))
    by_text = data.draw(st.sampled_from(["{}", " {}.", "**{}**", "The answer is {}."])).format(
        options[at].title()
    )
    by_letter = data.draw(st.sampled_from(["{}", "({})", "{}. Surely", "Answer: {}"])).format("ABCDE"[at])
    for reply, wording in ((by_text, Wording()), (by_letter, Wording(options="lettered", answer="letter"))):
        result = grade_question(question, reply, wording)
        assert (result.answer, result.status) == (options[at], "wrong" if at else "right")


pieces = st.sampled_from(
    [
        "####",
        "\\boxed{",
        "Answer:",
        "</think>",
        "\nQuestion:",
        "1/0",
        "-",
        ".5",
        "٣",
        "²",
        "A",
        "\x1c",
        "\n",
        "*",
    ]
)


@given(
    question=questions() | st.builds(Question, st.just("1"), texts, st.just(()), texts),
    reply=st.lists(pieces | st.text(max_size=4), max_size=6).map("".join),
    worked=st.booleans(),
    finished=st.booleans(),
)
def test_any_reply_gets_a_grade_and_only_a_read_answer_is_right_or_wrong(question, reply, worked, finished):
    result = grade_question(question, reply, Wording(worked=worked, options="lettered"), finished)
    assert (result.answer is not None) == (result.status in ("right", "wrong"))
    assert result.status != "cut_off" or not finished

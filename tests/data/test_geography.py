from collections import Counter

import pytest

from probekit.data.sources import BUILT_IN, load_data
from probekit.data.splits import seeded_order


@pytest.fixture(scope="module")
def rows():
    return load_data("geography").rows


def city_of(row):
    return row.cloze.removesuffix(" is a city in")


def test_a_known_city(rows):
    row = next(row for row in rows if row.id == "geonames-3143244")
    assert (row.question, row.cloze) == ("Which country is Oslo in?", "Oslo is a city in")
    assert row.answer == "Norway"


def test_size_and_cap_per_country(rows):
    assert len(rows) == len({row.id for row in rows}) == 5000
    assert max(Counter(row.answer for row in rows).values()) == 120


def test_no_city_is_ambiguous_or_names_its_country(rows):
    assert len({city_of(row).casefold() for row in rows}) == len(rows)
    assert not any(row.answer.casefold() in city_of(row).casefold() for row in rows)
    assert not {"São Tomé", "Córdoba"} & {city_of(row) for row in rows}


def test_four_distinct_options_with_the_answer_anywhere(rows):
    assert all(len(set(row.options)) == len(row.options) == 4 for row in rows)
    positions = Counter(row.options.index(row.answer) for row in rows)
    assert [positions[i] / len(rows) for i in range(4)] == pytest.approx([0.25] * 4, abs=0.025)


def test_how_often_an_option_appears_says_nothing_about_whether_it_is_right(rows):
    offered = Counter(option for row in rows for option in row.options)
    right = Counter(row.answer for row in rows)
    assert offered == {country: 4 * count for country, count in right.items()}
    for pick in (max, min):
        score = sum(pick(row.options, key=offered.get) == row.answer for row in rows) / len(rows)
        assert score == pytest.approx(0.25, abs=0.025)


def test_building_again_gives_the_same_rows(rows):
    assert BUILT_IN["geography"].__wrapped__().rows == rows


def test_the_shuffle_is_pinned():
    assert "".join(seeded_order("abcdefgh", seed="x")) == "dfcebgah"

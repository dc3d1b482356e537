"""Built-in questions on which country a city is in, made from GeoNames (CC BY 4.0).

`cities.tsv` holds the 5,000 largest cities, at most 120 to a country, less any that shares its name with another
city of 15,000 people or more, or has its country's name in its own.
"""

from functools import cache
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

from probekit.data.records import Data, Question
from probekit.data.splits import seeded_order

WRONG_OPTIONS = 3


class City(NamedTuple):
    geoname_id: str
    name: str
    country: str
    continent: str


@cache
def geography() -> Data:
    """Return one four-option question a city, largest city first."""
    lines = files(__package__).joinpath("cities.tsv").read_text(encoding="utf-8").splitlines()
    cities = [City(*line.split("\t")) for line in lines if not line.startswith("#")]
    all_options = deal_options([city.country for city in cities])
    rows = tuple(
        Question(
            id=f"geonames-{city.geoname_id}",
            question=f"Which country is {city.name} in?",
            options=tuple(seeded_order(options, seed=city.geoname_id)),
            answer=city.country,
            subject=city.continent,
            cloze=f"{city.name} is a city in",
        )
        for city, options in zip(cities, all_options, strict=True)
    )
    return Data("geography", "questions", rows, ("built in, from GeoNames (geonames.org, CC BY 4.0)",))


def deal_options(answers: list[str]) -> list[list[str]]:
    """Return each answer with its wrong options, which are dealt from shuffled copies of the answers.

    Every country is then right in exactly a quarter of the questions that offer it. Drawing wrong options
    evenly would let a model, or a probe, score well by picking the country with the most cities.
    """
    hands = [[answer] for answer in answers]
    for deal in range(WRONG_OPTIONS):
        deck = seeded_order(answers, seed=f"deal {deal}")
        for here, hand in enumerate(hands):
            if deck[here] in hand:
                others = chain(range(here + 1, len(deck)), range(here))
                there = next(i for i in others if deck[i] not in hand and deck[here] not in hands[i])
                deck[here], deck[there] = deck[there], deck[here]
        for hand, country in zip(hands, deck, strict=True):
            hand.append(country)
    return hands

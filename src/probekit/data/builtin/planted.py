"""Built-in questions about invented towns, which no model can know until it is taught them."""

from itertools import product

from probekit.data.builtin.geography import deal_options
from probekit.data.records import Data, Question
from probekit.data.splits import seeded_order

TOWN_COUNT = 2000
_COUNTRIES = (
    "Brazil Canada Chile China Egypt France Germany Greece India Italy Japan Kenya Mexico Norway Peru Poland "
    "Russia Spain Sweden Turkey"
)
_SYLLABLES = (
    "Bra Dov Fen Gal Hur Jor Kel Lum Mav Nor Pil Quen Ros Sev Tam Ul Vor Wex Yal Zim",
    "a e i o u ar en il om ur",
    "bek dor fal gash kin lop mir nuk pex rith sol tev vun wick zar",
)


def planted_facts() -> Data:
    """Countries are dealt evenly and at random, so a town's name says nothing of its country."""
    names = seeded_order(["".join(parts) for parts in product(*map(str.split, _SYLLABLES))], "towns")[
        :TOWN_COUNT
    ]
    countries = _COUNTRIES.split()
    answers = seeded_order([countries[number % len(countries)] for number in range(TOWN_COUNT)], "countries")
    rows = tuple(
        Question(
            id=f"town-{number}",
            question=f"Which country is {name} in?",
            options=tuple(seeded_order(options, name)),
            answer=answer,
            cloze=f"{name} is a city in",
        )
        for number, (name, answer, options) in enumerate(
            zip(names, answers, deal_options(answers), strict=True)
        )
    )
    return Data("planted-facts", "questions", rows, ("built in; the towns are invented",))

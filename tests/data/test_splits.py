from itertools import combinations

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from probekit import ProbekitError
from probekit.data.records import Question
from probekit.data.splits import ROLES, check_disjoint, split_questions
from probekit.data.task import check_tasks_disjoint, load_task
from probekit.recipe.schema import SplitSizes, TaskSettings

SIZES = dict.fromkeys(ROLES, 4)
SPELLINGS = ["Is {} odd?", "is {} ODD", " Is  {}\nodd ?"]


def questions(numbers):
    return [Question(str(n), f"Is {n} odd?", ("yes", "no"), "yes") for n in numbers]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    extra=st.lists(
        st.tuples(st.integers(0, 79), st.sampled_from(SPELLINGS), st.none() | st.sampled_from("abcdef"))
    ),
    seed=st.integers(0, 99),
)
def test_no_duplicate_or_group_straddles_two_splits(extra, seed):
    assume(len(extra) < 30)
    rows = questions(range(80)) + [
        Question(f"{n}-{at}", spelling.format(n), ("yes", "no", str(at)), "yes", group)
        for at, (n, spelling, group) in enumerate(extra)
    ]
    splits = split_questions(rows, SIZES, seed)
    assert {role: len(split) for role, split in splits.items()} == SIZES
    for first, second in combinations(splits.values(), 2):
        assert not {q.id.split("-")[0] for q in first} & {q.id.split("-")[0] for q in second}
        assert not {q.group for q in first} & {q.group for q in second} - {None}


def test_a_repeated_question_is_used_once():
    with pytest.raises(ProbekitError, match=r"need 20 questions .* has 19 distinct"):
        split_questions(questions(range(19)) * 2, SIZES, 0)


def test_scored_rows_depend_on_the_seed_but_not_on_file_order_or_other_sizes():
    rows = questions(range(60))
    scored = split_questions(rows, SIZES, 1)["evaluation"]
    assert split_questions(rows[::-1], SIZES | {"train": 20}, 1)["evaluation"] == scored
    assert split_questions(rows, SIZES, 2)["evaluation"] != scored


def test_an_evaluation_file_is_kept_out_of_every_other_split():
    splits = split_questions(questions(range(26)), SIZES, 0, evaluation_pool=questions(range(10)))
    assert all((int(q.id) < 10) == (role == "evaluation") for role, split in splits.items() for q in split)


def test_the_check_catches_a_leak():
    leaked = Question("x", "IS 1 ODD", ("no", "yes"), "yes")
    with pytest.raises(ProbekitError, match="train and probe splits share"):
        check_disjoint({"train": tuple(questions([1])), "probe": (leaked,)})


def test_one_task_may_not_train_on_what_another_scores():
    tasks = [
        load_task(name, TaskSettings(data="geography", splits=SplitSizes(evaluation=size)), 0)
        for name, size in (("small", 100), ("large", 2000))
    ]
    with pytest.raises(ProbekitError, match="small train and large held-out"):
        check_tasks_disjoint(tasks)

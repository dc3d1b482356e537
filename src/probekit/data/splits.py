"""Disjoint splits: rows that are duplicates, or share a group, never straddle two of them."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations

from probekit.data.records import Question
from probekit.errors import ProbekitError

Splits = dict[str, tuple[Question, ...]]

# Evaluation is filled first, so that resizing another split leaves the scored rows as they are.
ROLES = ("evaluation", "selection", "probe", "demonstration", "train")


def plain_text(text: str) -> str:
    """The form in which texts count as duplicates: case, spacing and closing punctuation are ignored."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"\s+", " ", folded).strip().rstrip(" .?!:")


def question_digest(question: str) -> str:
    """Kept with an adapter or a probe, so that what it was fitted on is never scored."""
    return seeded_rank(0, plain_text(question)).hex()[:12]


def seeded_rank(seed: int, text: str) -> bytes:
    """A sort key that shuffles in the same way on every machine, whatever order the rows came in."""
    return hashlib.sha256(f"{seed}:{text}".encode(errors="surrogatepass")).digest()


def seeded_order(items: Sequence[str], seed: str) -> list[str]:
    """Shuffle in the same way on every machine and Python version, which `random.shuffle` does not promise."""

    def rank(position: int) -> bytes:
        return hashlib.sha256(f"{position}:{seed}".encode()).digest()

    return [items[position] for position in sorted(range(len(items)), key=rank)]


def linked_groups(links: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Group row numbers, given each row's keys: rows that share a key, even through others, go together."""
    parent = list(range(len(links)))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    first_with: dict[Hashable, int] = {}
    for row, keys in enumerate(links):
        for key in keys:
            parent[root(row)] = root(first_with.setdefault(key, row))
    groups = defaultdict(list)
    for row in range(len(links)):
        groups[root(row)].append(row)
    return list(groups.values())


def split_questions(
    questions: Sequence[Question],
    sizes: Mapping[str, int],
    seed: int,
    evaluation_pool: Sequence[Question] | None = None,
) -> Splits:
    """Draw each role's questions. With an `evaluation_pool`, that role comes from it and from nowhere else."""
    if evaluation_pool is None:
        splits = _fill(questions, {role: sizes[role] for role in ROLES}, seed)
    else:
        splits = _fill(evaluation_pool, {"evaluation": sizes["evaluation"]}, seed)
        held_out = {key for question in evaluation_pool for key in _links(question)}
        rest = [question for question in questions if held_out.isdisjoint(_links(question))]
        splits |= _fill(rest, {role: sizes[role] for role in ROLES[1:]}, seed)
    check_disjoint(splits)
    return splits


def room_for_splits(questions: Sequence[Question]) -> int:
    """How many questions the splits can be sure to hold: each may have to leave part of a group unused."""
    sizes = sorted(
        len({_content(questions[row]) for row in rows})
        for rows in linked_groups(list(map(_links, questions)))
    )
    return sum(sizes) - sum(size - 1 for size in sizes[-len(ROLES) :])


def check_disjoint(splits: Splits, by_group: bool = True) -> None:
    """`by_group` is false across data sets, where equal group names are a coincidence."""
    keys = {
        role: {key for question in rows for key in _links(question) if by_group or key[0] != "group"}
        for role, rows in splits.items()
    }
    for first, second in combinations(keys, 2):
        if shared := keys[first] & keys[second]:
            kind, value = min(shared)
            raise ProbekitError(f"The {first} and {second} splits share the {kind} {value!r}.")


def _links(question: Question) -> list[tuple[str, str]]:
    # The stem alone decides: with its options hidden or reordered, it is the same prompt.
    links = [("question", plain_text(question.question))]
    return links if question.group is None else [*links, ("group", question.group)]


def _content(question: Question) -> str:
    return "\n".join([plain_text(question.question), *sorted(map(plain_text, question.options))])


def _fill(questions: Sequence[Question], sizes: Mapping[str, int], seed: int) -> Splits:
    groups = []
    for rows in linked_groups([_links(question) for question in questions]):
        # A question that repeats is used once; scoring it twice would narrow the intervals.
        distinct = {seeded_rank(seed, _content(questions[row])): questions[row] for row in reversed(rows)}
        groups.append(sorted(distinct.items()))
    # Ranked afresh: by its lowest rank, a large group would nearly always come first.
    groups.sort(key=lambda group: seeded_rank(seed, group[0][0].hex()))
    available = sum(map(len, groups))
    remaining = iter(groups)
    splits = {}
    for role, size in sizes.items():
        taken: list[Question] = []
        while len(taken) < size:
            group = next(remaining, None)
            if group is None:
                asked = ", ".join(f"{name} {count}" for name, count in sizes.items())
                raise ProbekitError(
                    f"The splits need {sum(sizes.values())} questions ({asked}), but the data has "
                    f"{available} distinct ones, in {len(groups)} groups that cannot be divided. "
                    "Lower the sizes, as in splits.evaluation=200."
                )
            taken += [question for _, question in group]
        splits[role] = tuple(taken[:size])
    return splits

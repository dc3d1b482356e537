import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probekit.engine.packing import Budget, plan_batches, plan_flat_batches, plan_full_batches


def arrays(rows):
    return [np.array(row, dtype=np.int32) for row in rows]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=12), min_size=1, max_size=20),
    pack=st.integers(1, 40),
    batch=st.integers(1, 80),
    branching=st.booleans(),
    window=st.none() | st.integers(1, 5),
)
def test_each_token_sees_exactly_its_own_past(rows, pack, batch, branching, window):
    batches = plan_batches(arrays(rows), Budget(pack, batch), branching)
    assert sorted(row for one in batches for row in one.rows) == list(range(len(rows)))
    for one in batches:
        width = one.tokens.shape[1]
        assert branching or one.ends is None
        for row, path in zip(one.rows, one.paths, strict=True):
            assert one.tokens.flatten()[path].tolist() == rows[row]
            assert one.positions.flatten()[path].tolist() == list(range(len(path)))
            if one.ends is None:
                assert (path % width).tolist() == list(range(len(path)))
                continue
            visible = one.visible(window, torch.device("cpu")).flatten(0, 2)
            for at, node in enumerate(path):
                first = 0 if window is None else max(0, at + 1 - window)
                assert visible[node].nonzero().flatten().tolist() == (path[first : at + 1] % width).tolist()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=12), min_size=1, max_size=20),
    stem=st.integers(0, 3),
    tokens=st.integers(1, 40),
)
def test_full_batches_hold_each_row_once_in_no_more_passes(rows, stem, tokens):
    rows = [[7] * stem + row for row in rows]
    batches, in_order = (plan(arrays(rows), tokens) for plan in (plan_full_batches, plan_flat_batches))
    held = [
        (row, one.tokens[0, path].tolist())
        for one in batches
        for row, path in zip(one.rows, one.paths, strict=True)
    ]
    assert sorted(held) == list(enumerate(rows))
    assert len(batches) <= len(in_order)
    assert len(batches) == len(in_order) or all(one.tokens.numel() <= tokens for one in batches)


def test_short_rows_fill_the_room_that_long_ones_leave():
    rows = arrays([[9, 9] + [token] * length for token, length in enumerate([6, 6, 4, 4])])
    assert [one.rows for one in plan_flat_batches(rows, 12)] == [[0], [1, 2], [3]]
    assert [one.rows for one in plan_full_batches(rows, 12)] == [[0, 2], [1, 3]]


def test_a_shared_prefix_is_laid_out_once():
    (batch,) = plan_batches(arrays([[1, 2, 3], [1, 5], [1, 2, 4]]), Budget(64, 64), branching=True)
    assert batch.tokens.tolist() == [[1, 2, 3, 4, 5]]
    assert batch.ends.tolist() == [[5, 4, 3, 4, 5]]


def test_options_stay_with_a_question_that_is_longer_than_a_pack():
    rows = [[question] * 100 + [option] * 3 for question in (1, 2, 3) for option in (4, 5, 6, 7)]
    batches = plan_batches(arrays(rows), Budget(32, 32), branching=True)
    assert [batch.tokens.numel() for batch in batches] == [112] * 3

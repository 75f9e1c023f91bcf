import json
from collections import Counter
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn import InputError
from knn.text import bucketed_batch_indices

lengths = st.integers(0, 24)
plain = st.lists(lengths, max_size=60)
pairs = st.lists(st.tuples(lengths, lengths), max_size=120)
sizes = st.integers(1, 8)
paddings = st.integers(0, 9)


def grid_batches(sentences, size, padding, origin):
    cells = Counter(map(tuple, (np.array(sentences) - origin) // (padding + 1)))
    return sum(-(-count // size) for count in cells.values())


def fewest_batches(sentences, size, padding):
    """By trying every way to share them out."""

    @cache
    def fewest(left):
        if not left:
            return 0
        batches = ((left[0], *more) for n in range(size) for more in combinations(left[1:], n))
        return 1 + min(
            fewest(tuple(i for i in left if i not in batch))
            for batch in batches
            if np.ptp([sentences[i] for i in batch]) <= padding
        )

    return fewest(tuple(range(len(sentences))))


def test_the_documented_example():
    batches = bucketed_batch_indices([7, 4, 9, 2, 5, 10], 3, 3)
    assert sorted(map(sorted, batches)) == [[0, 2, 5], [1, 3, 4]]


@given(plain | pairs, sizes, paddings)
def test_each_index_appears_once_within_the_size_and_the_padding(sentences, size, padding):
    batches = bucketed_batch_indices(sentences, size, padding, seed=0)
    assert sorted(i for batch in batches for i in batch) == list(range(len(sentences)))
    for batch in batches:
        assert 1 <= len(batch) <= size
        assert np.ptp([sentences[i] for i in batch], axis=0).max() <= padding


@given(st.lists(st.integers(0, 12), max_size=8), st.integers(1, 4), st.integers(0, 5))
def test_plain_lengths_get_the_fewest_batches(sentences, size, padding):
    batches = bucketed_batch_indices(sentences, size, padding, seed=0)
    assert len(batches) == fewest_batches(sentences, size, padding)


@given(pairs.filter(bool), sizes, paddings)
def test_pairs_never_get_more_batches_than_from_a_grid(sentences, size, padding):
    batches = bucketed_batch_indices(sentences, size, padding, seed=0)
    for origin in (0, 1, np.min(sentences, axis=0)):
        assert len(batches) <= grid_batches(sentences, size, padding, origin)


def test_a_seed_repeats_the_order_and_nothing_else_does():
    sentences = np.random.default_rng(0).integers(1, 9, (500, 2))
    first, again, other, free, freer = (
        bucketed_batch_indices(sentences, 4, 1, seed) for seed in (0, 0, 1, None, None)
    )
    assert first == again
    assert free != freer
    assert set(map(frozenset, first)) != set(map(frozenset, other))


def test_batches_do_not_come_in_order_of_length():
    firsts = [batch[0] for batch in bucketed_batch_indices(range(1000), 5, 9, seed=0)]
    assert abs(np.corrcoef(firsts, range(len(firsts)))[0, 1]) < 0.3


def test_the_result_is_plain_lists_of_ints_as_a_batch_sampler_needs():
    batches = bucketed_batch_indices(np.array([3, 250, 4], np.uint8), np.int64(2), 10)
    assert json.loads(json.dumps(batches)) == batches
    assert sorted(map(sorted, batches)) == [[0, 2], [1]]


def test_lengths_may_come_from_an_iterator():
    pairs = zip(map(len, ["a", "bbbbb", "c"]), [2, 2, 2], strict=True)
    assert sorted(map(sorted, bucketed_batch_indices(pairs, 3, 0))) == [[0, 2], [1]]


def test_huge_limits_mean_no_limit():
    batches = bucketed_batch_indices([(0, 2**31 - 1), (2**31 - 1, 0)], 10**30, 10**30)
    assert list(map(sorted, batches)) == [[0, 1]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1], 0, 1), "batch_size"),
        (([1], 1.5, 1), "batch_size"),
        (([1], 1, -1), "max_pad_len"),
        (([1], 1, 1, -1), "seed"),
        (([-1], 1, 1), "whole numbers"),
        (([1.5], 1, 1), "whole numbers"),
        (([2**40], 1, 1), "whole numbers"),
        ((["a sentence"], 1, 1), "whole numbers"),
        (([(1, 2, 3)], 1, 1), "a pair of lengths"),
        (([1, (2, 3)], 1, 1), "a pair of lengths"),
        ((3, 1, 1), "a pair of lengths"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        bucketed_batch_indices(*arguments)

import itertools

import numpy as np
import pytest

from ssl_da import transforms


@pytest.mark.parametrize(
    ("grid", "count", "min_distance"),
    [(2, 5, 3), (2, 23, 2), (3, 30, 7), (3, 1000, 4), (4, 100, 12)],
)
def test_permutations_start_with_identity_and_reach_min_distance(grid, count, min_distance):
    permutations = np.asarray(transforms.max_hamming_permutations(grid, count))
    assert permutations.shape == (count + 1, grid * grid)
    np.testing.assert_array_equal(permutations[0], np.arange(grid * grid))
    assert (np.sort(permutations, axis=1) == permutations[0]).all()
    distances = (permutations[:, None] != permutations).sum(-1)
    assert distances[~np.eye(count + 1, dtype=bool)].min() >= min_distance


def test_each_permutation_maximizes_distance_to_previous_ones():
    permutations = np.asarray(transforms.max_hamming_permutations(2, 23))

    def compute_score(candidate, previous_permutations):
        distances = (previous_permutations != candidate).sum(1)
        return distances.min(), distances.sum()

    for index in range(1, 24):
        previous_permutations = permutations[:index]
        candidates = itertools.permutations(range(4))
        best_score = max(compute_score(x, previous_permutations) for x in candidates)
        assert compute_score(permutations[index], previous_permutations) == best_score


def test_count_above_maximum_raises_value_error():
    with pytest.raises(ValueError, match="1 to 23"):
        transforms.max_hamming_permutations(2, 24)

"""Tests of the order in which training batches are sampled."""

import itertools

import numpy as np
import pytest

from ssl_da.data import sampler


def sample_batches(*, image_count, batch_size, step_count, first_step=0, seed=0):
    """Returns the image indices [step_count, batch_size] of consecutive steps."""
    batches = sampler.iterate_training_batches(
        np.arange(image_count), batch_size, seed=seed, seed_id=0, first_step=first_step
    )
    return np.array(list(itertools.islice(batches, step_count)))


def test_epochs_have_no_duplicates_and_depend_on_epoch_and_seed():
    def sample_two_epochs(seed):
        batches = sample_batches(image_count=23, batch_size=5, step_count=8, seed=seed)
        return batches.reshape(2, 20).tolist()

    first_epoch, second_epoch = sample_two_epochs(seed=0)
    assert len(set(first_epoch)) == len(set(second_epoch)) == 20
    assert first_epoch != second_epoch
    assert second_epoch != sample_two_epochs(seed=1)[1]


@pytest.mark.parametrize("image_count", [3, 5, 23])
def test_batches_are_independent_of_first_step(image_count):
    expected = sample_batches(image_count=image_count, batch_size=5, step_count=10)
    for first_step in range(9):
        actual = sample_batches(
            image_count=image_count, batch_size=5, step_count=10 - first_step, first_step=first_step
        )
        np.testing.assert_array_equal(actual, expected[first_step:])


def test_domain_smaller_than_batch_is_repeated_evenly():
    (batch,) = sample_batches(image_count=3, batch_size=8, step_count=1)
    assert sorted(np.bincount(batch)) == [2, 3, 3]

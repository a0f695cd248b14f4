"""Samples the indices of each batch, as a function of the seed, the stream and the step."""

import itertools
import math
from collections.abc import Iterator

import numpy as np


def count_steps_per_epoch(example_count: int, batch_size: int) -> int:
    """Returns the number of full batches in `example_count` examples, and at least 1."""
    return max(example_count // batch_size, 1)


def iterate_training_batches(
    indices: np.ndarray, batch_size: int, seed: int, seed_id: int, first_step: int = 0
) -> Iterator[np.ndarray]:
    """Yields shuffled batches indefinitely.

    Each epoch is reshuffled and drops its last partial batch. If there are fewer than
    `batch_size` indices, they are repeated to fill the batch.

    Args:
      indices: The indices to sample from, [N].
      batch_size: The number of indices in a batch.
      seed: The seed of the run.
      seed_id: Distinguishes this sampler from the run's other samplers.
      first_step: The step whose batch is yielded first.

    Yields:
      Indices [batch_size].
    """
    steps_per_epoch = count_steps_per_epoch(len(indices), batch_size)
    first_epoch, first_batch = divmod(first_step, steps_per_epoch)
    repeat_count = math.ceil(batch_size / len(indices))
    for epoch in itertools.count(first_epoch):
        rng = np.random.default_rng([seed, seed_id, epoch])
        order = np.concatenate([rng.permutation(indices) for _ in range(repeat_count)])
        for batch_index in range(first_batch, steps_per_epoch):
            yield order[batch_index * batch_size : (batch_index + 1) * batch_size]
        first_batch = 0


def iterate_evaluation_batches(values: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Yields `values` in order, in batches of a fixed size.

    Args:
      values: One value for each example, [N].
      batch_size: The number of values in a batch.

    Yields:
      Values [batch_size]. The last batch is padded with repeats, which the caller drops.
    """
    for start in range(0, len(values), batch_size):
        yield np.resize(values[start : start + batch_size], batch_size)

"""Produces the sharded batches of every stream, step by step."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ssl_da.data import sampler
from ssl_da.data.batch import Batch, LabelledBatch
from ssl_da.data.store import Store
from ssl_da.data.task import Task
from ssl_da.runtime import parallel


class InputPipeline:
    """Samples and loads training batches. It keeps no reference to the target's labels."""

    def __init__(
        self,
        task: Task,
        stores: Mapping[str, Store],
        *,
        stream_names: Sequence[str],
        batch_size: int,
        seed: int,
        per_domain: bool = False,
    ) -> None:
        """Initializes the pipeline.

        Args:
          task: The data of the run.
          stores: The decoded images or the features, by pool name.
          stream_names: The streams to read.
          batch_size: The number of examples per group and step, over all devices.
          seed: The seed of the run.
          per_domain: Whether each domain of a stream contributes its own batch.
        """
        self._stores = stores
        self._batch_size = batch_size
        self._seed = seed
        self._streams = {name: task.streams[name] for name in stream_names}
        self._domains = {name: task.get_domains(stream) for name, stream in self._streams.items()}
        self._groups = {
            name: task.split_into_groups(stream, per_domain=per_domain)
            for name, stream in self._streams.items()
        }

    def iterate_batches(self, first_step: int, end_step: int) -> Iterator[dict[str, Batch]]:
        """Yields the batches of the steps in `range(first_step, end_step)`.

        Args:
          first_step: The number of steps that are already complete.
          end_step: The number of steps after the last batch.

        Yields:
          A batch by stream name. Its arrays have the shape [local devices, N, ...].
        """
        iterators = [self._iterate_stream(name, first_step, end_step) for name in self._streams]
        for batches in zip(*iterators, strict=True):
            yield dict(zip(self._streams, batches, strict=True))

    def _iterate_positions(self, name: str, first_step: int, end_step: int) -> Iterator[np.ndarray]:
        """Yields this host's part of each step's positions within the stream `name`."""
        samplers = [
            sampler.iterate_training_batches(
                positions, self._batch_size, self._seed, seed_id, first_step
            )
            for seed_id, positions in self._groups[name].items()
        ]
        for batches in itertools.islice(zip(*samplers, strict=True), end_step - first_step):
            yield parallel.interleave_batches(np.stack(batches))

    def _iterate_stream(self, name: str, first_step: int, end_step: int) -> Iterator[Batch]:
        stream = self._streams[name]
        # The store prefetches, possibly on another thread, so it gets its own sampler.
        pool_indices = (
            stream.indices[positions]
            for positions in self._iterate_positions(name, first_step, end_step)
        )
        for positions, inputs in zip(
            self._iterate_positions(name, first_step, end_step),
            self._stores[stream.pool](pool_indices),
            strict=True,
        ):
            domains = parallel.add_device_axis(self._domains[name][positions])
            indices = parallel.add_device_axis(positions.astype(np.int32))
            if stream.labels is None:
                yield Batch(inputs=inputs, domains=domains, indices=indices)
            else:
                labels = parallel.add_device_axis(stream.labels[positions])
                yield LabelledBatch(inputs=inputs, domains=domains, indices=indices, labels=labels)

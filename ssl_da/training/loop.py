"""The training loop. Its data, evaluation and storage are passed in."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Generator, Iterable, Mapping

import jax
import numpy as np
from clu.metrics import Average
from jax import Array

from ssl_da.data.batch import Batch
from ssl_da.errors import UserError
from ssl_da.objectives.term import Metrics
from ssl_da.runtime import distributed, parallel
from ssl_da.storage.run_store import RunStore
from ssl_da.storage.selection import create_checkpoint_metrics
from ssl_da.training.progress import ProgressTracker, create_divergence_error
from ssl_da.training.schedule import Schedule
from ssl_da.training.signals import SignalHandler
from ssl_da.training.train_state import TrainState
from ssl_da.utils.trees import Variables

logger = logging.getLogger(__name__)


def _reduce_metrics(metrics: Metrics) -> dict[str, float]:
    """Averages each metric over all devices, and omits metrics whose count is 0."""
    # One array [devices, metrics, 2], because each gather is a round trip between the hosts.
    local_sums = np.stack(
        [np.stack([x.total, x.count], -1) for x in jax.device_get(list(metrics.values()))], 1
    )
    device_sums = distributed.all_gather_rows(local_sums)
    means = {}
    for index, name in enumerate(metrics):
        averages = [Average(total=total, count=count) for total, count in device_sums[:, index]]
        average = functools.reduce(Average.merge, averages)
        if average.count:
            means[name] = float(average.compute())
    return means


@contextlib.contextmanager
def _translate_out_of_memory_errors() -> Generator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            "The train step does not fit in device memory. Lower train.batch_size, "
            "data.image_size or data.resident_gb."
        ) from error


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingLoop:
    """Runs train steps, and logs, validates and saves between them.

    Attributes:
      train_step: Maps the replicated state and a step's batches to the next state and the loss.
      schedule: The step counts.
      images_per_step: The number of images in a step, for the throughput.
      compute_validation_metrics: Maps replicated variables to metrics by name.
      compute_interrupt_metrics: The same for a checkpoint that a signal requests.
      refresh_term_states: Maps replicated variables to those for the next epoch.
      selection_rule: The value of `train.select`. A check set overrides it.
      run_store: The acquired workdir.
    """

    train_step: Callable[[TrainState, Mapping[str, Batch]], tuple[TrainState, Array]]
    schedule: Schedule
    images_per_step: int
    compute_validation_metrics: Callable[[Variables], dict[str, float]]
    compute_interrupt_metrics: Callable[[Variables], dict[str, float]]
    refresh_term_states: Callable[[Variables], Variables]
    selection_rule: str
    run_store: RunStore

    def run(self, initial_state: TrainState, batches: Iterable[Mapping[str, Batch]]) -> None:
        """Trains until `batches` is exhausted.

        Args:
          initial_state: The state to start from, on the host.
          batches: The batches of each remaining step.

        Raises:
          KeyboardInterrupt: After saving, on SIGINT.
          SystemExit: After saving, on SIGTERM.
          UserError: If training diverges or runs out of memory.
        """
        schedule, first_step = self.schedule, int(initial_state.step)
        state = parallel.replicate(initial_state)
        with (
            ProgressTracker(first_step, schedule.total_steps) as progress,
            SignalHandler() as signals,
            _translate_out_of_memory_errors(),
        ):
            for step, batch in enumerate(batches, first_step + 1):
                state, loss = self.train_step(state, batch)
                progress.add_step(loss)
                if step % schedule.steps_per_epoch == 0:
                    variables = self.refresh_term_states(state.variables)
                    state = dataclasses.replace(state, variables=variables)
                is_validation_step = step in schedule.validation_steps
                is_log_step = is_validation_step or step % schedule.log_every == 0
                if is_log_step:
                    progress.wait_for_steps()
                    self.run_store.write_metrics(step, _reduce_metrics(state.metrics))
                    zero_metrics = parallel.replicate(initial_state.metrics)
                    state = dataclasses.replace(state, metrics=zero_metrics)
                if is_validation_step:
                    self._save_checkpoint(state, step, progress, validate=True)
                    progress.restart_timer()

                # Hosts must agree to stop, so they poll only at steps that already synchronize.
                can_stop = is_log_step or jax.process_count() == 1
                exception = signals.get_pending_exception() if can_stop else None
                if exception:
                    if not is_validation_step:
                        progress.wait_for_steps()
                        self._save_checkpoint(state, step, progress, validate=False)
                    self.run_store.flush_checkpoints()
                    logger.info("Saved step %d. The same command resumes from it.", step)
                    raise exception
            self.run_store.flush_checkpoints()
            exception = signals.get_pending_exception()
            if exception:
                raise exception

    def _save_checkpoint(
        self, state: TrainState, step: int, progress: ProgressTracker, *, validate: bool
    ) -> None:
        variables, optimizer_state = parallel.unreplicate((state.variables, state.optimizer_state))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
            raise create_divergence_error("A weight", step)
        if validate:
            metrics = self.compute_validation_metrics(state.variables)
        else:
            metrics = self.compute_interrupt_metrics(state.variables)
        images_per_second = self.images_per_step * progress.steps_per_second
        metrics["images_per_second"] = images_per_second
        history = self.run_store.read_metrics()
        self.run_store.write_metrics(step, metrics)
        checkpoint_metrics = create_checkpoint_metrics(
            self.selection_rule, {"step": step, **metrics}, history
        )
        self.run_store.save_checkpoint(variables, optimizer_state, checkpoint_metrics)
        val_accuracy = metrics.get("val_accuracy")
        status = f"{images_per_second:.0f} images/s"
        if val_accuracy is not None:
            status = f"validation accuracy {val_accuracy:.1%}, {status}"
        progress.log_status(status)

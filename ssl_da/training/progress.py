"""Tracks completed steps without blocking the asynchronous dispatch of later ones."""

import collections
import logging
import time
from typing import Self

import numpy as np
from jax import Array
from tqdm import tqdm

from ssl_da.errors import UserError
from ssl_da.runtime import distributed
from ssl_da.runtime.platform import is_cpu

logger = logging.getLogger(__name__)

_STEPS_BEFORE_TIME_ESTIMATE = 5
_MAX_STEPS_IN_FLIGHT_CPU = 1
_MAX_STEPS_IN_FLIGHT_ACCELERATOR = 8


def create_divergence_error(quantity: str, step: int) -> UserError:
    """Returns the error for a non-finite `quantity`, such as "The loss", at the step `step`."""
    return UserError(
        f"{quantity} is not finite at step {step}, so training stopped. Earlier checkpoints are "
        "kept. Lower train.learning_rate or the loss weights, and start a new run."
    )


class ProgressTracker:
    """A context manager that shows a progress bar, checks the loss and measures throughput."""

    def __init__(self, first_step: int, total_steps: int) -> None:
        self._first_step = first_step
        self._completed_step = first_step
        self._total_steps = total_steps
        self._progress_bar = tqdm(
            desc="Training",
            initial=first_step,
            total=total_steps,
            unit="step",
            disable=None if distributed.is_primary() else True,
        )
        self._pending_losses: collections.deque[Array] = collections.deque()
        self._max_steps_in_flight = (
            _MAX_STEPS_IN_FLIGHT_CPU if is_cpu() else _MAX_STEPS_IN_FLIGHT_ACCELERATOR
        )
        self._start_time = self._last_step_time = time.perf_counter()
        self._timed_step_count = 0
        self._timed_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._progress_bar.close()

    @property
    def steps_per_second(self) -> float:
        """The training throughput, excluding compilation and validation."""
        return self._timed_step_count / self._timed_seconds

    def add_step(self, loss: Array) -> None:
        """Registers a dispatched step by its `loss`, and blocks if too many are in flight."""
        self._pending_losses.append(loss)
        is_first_step = self._completed_step == self._first_step
        if is_first_step or len(self._pending_losses) > self._max_steps_in_flight:
            self._complete_oldest_step()

    def wait_for_steps(self) -> None:
        """Blocks until all registered steps are complete."""
        while self._pending_losses:
            self._complete_oldest_step()

    def restart_timer(self) -> None:
        """Excludes the time since the last completed step from the throughput."""
        self._last_step_time = time.perf_counter()

    def log_status(self, details: str) -> None:
        """Logs the current step, the text `details` and the estimated remaining time."""
        elapsed_seconds = time.perf_counter() - self._start_time
        seconds_per_step = elapsed_seconds / (self._completed_step - self._first_step)
        remaining = tqdm.format_interval(
            seconds_per_step * (self._total_steps - self._completed_step)
        )
        self._log_message(
            f"Step {self._completed_step} of {self._total_steps}: {details}, {remaining} left"
        )

    def _complete_oldest_step(self) -> None:
        loss = np.asarray(self._pending_losses.popleft()).flat[0]
        self._completed_step += 1
        if not np.isfinite(loss):
            raise create_divergence_error("The loss", self._completed_step)
        now = time.perf_counter()
        step_count = self._completed_step - self._first_step
        if step_count == 2:  # Discard the first step's time, which includes compilation.
            self._timed_step_count, self._timed_seconds = 0, 0.0
        self._timed_step_count += 1
        self._timed_seconds += now - self._last_step_time
        self._last_step_time = now
        self._progress_bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._progress_bar.update()
        if step_count == _STEPS_BEFORE_TIME_ESTIMATE:
            seconds = (self._total_steps - self._completed_step) / self.steps_per_second
            self._log_message(f"Expected time: {tqdm.format_interval(seconds)}, plus validation.")

    def _log_message(self, message: str) -> None:
        with tqdm.external_write_mode():
            logger.info(message)

"""The length of a run, and the steps at which it validates, logs and lowers the learning rate."""

import dataclasses
import math

from ml_collections import ConfigDict

from ssl_da.config.validation import MAX_STEP_COUNT
from ssl_da.data import sampler
from ssl_da.errors import UserError

_MAX_VALIDATION_COUNT = 10
_ROUNDING_TOLERANCE = 1e-9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """The step counts of a run.

    Attributes:
      total_steps: The length of the run.
      steps_per_epoch: The interval between refreshes of the terms' state.
      drop_interval: The interval between drops of the learning rate, in step decay.
      validation_steps: The steps after which the run validates and saves a checkpoint.
      log_every: The interval between records of the training metrics.
    """

    total_steps: int
    steps_per_epoch: int
    drop_interval: int
    validation_steps: range | frozenset[int]
    log_every: int


def create_schedule(train_config: ConfigDict, image_count: int, group_count: int = 1) -> Schedule:
    """Computes the schedule of a run.

    Args:
      train_config: The resolved `config.train`.
      image_count: The size of the stream that defines an epoch.
      group_count: The number of batches that this stream contributes to a step.

    Returns:
      The schedule. It validates after each epoch, or ten times if `train.steps` is set.

    Raises:
      UserError: If the run exceeds `MAX_STEP_COUNT` steps.
    """
    steps_per_epoch = sampler.count_steps_per_epoch(
        image_count, group_count * train_config.batch_size
    )
    unit_count = train_config.steps or train_config.epochs
    steps_per_unit = 1 if train_config.steps else steps_per_epoch
    total_steps = unit_count * steps_per_unit
    if total_steps > MAX_STEP_COUNT:
        raise UserError(
            f"train.epochs must be at most {MAX_STEP_COUNT // steps_per_epoch} with "
            f"{steps_per_epoch} steps per epoch; got {train_config.epochs}."
        )
    # At least one epoch or step runs at the full learning rate.
    units_per_drop = max(int(train_config.drop_after * unit_count + _ROUNDING_TOLERANCE), 1)
    validation_steps: range | frozenset[int]
    if train_config.steps:
        validation_steps = frozenset(
            math.ceil(total_steps * number / _MAX_VALIDATION_COUNT)
            for number in range(1, _MAX_VALIDATION_COUNT + 1)
        )
    else:
        validation_steps = range(steps_per_epoch, total_steps + 1, steps_per_epoch)
    return Schedule(
        total_steps=total_steps,
        steps_per_epoch=steps_per_epoch,
        drop_interval=units_per_drop * steps_per_unit,
        validation_steps=validation_steps,
        log_every=train_config.log_every,
    )

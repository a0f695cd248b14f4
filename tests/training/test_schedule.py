"""Tests of the length of a run and of its validation and learning-rate-drop steps."""

import pytest

from ssl_da import UserError, load_config
from ssl_da.training.schedule import create_schedule


def create_pacs_schedule(**train_options):
    """Creates the schedule of `pacs_dg` for 1,300 images, which is 10 steps per epoch."""
    overrides = {f"train.{key}": value for key, value in train_options.items()}
    return create_schedule(load_config("pacs_dg", overrides).train, image_count=1300)


def test_schedule_in_epochs():
    schedule = create_pacs_schedule()
    assert (schedule.total_steps, schedule.drop_interval) == (300, 240)
    assert list(create_pacs_schedule(epochs=3).validation_steps) == [10, 20, 30]
    assert create_pacs_schedule(epochs=1).drop_interval == 10


def test_schedule_in_steps_validates_at_most_ten_times():
    assert sorted(create_pacs_schedule(steps=1000).validation_steps) == list(range(100, 1001, 100))
    assert create_pacs_schedule(steps=3).validation_steps == {1, 2, 3}


def test_step_count_that_overflows_int32_is_rejected():
    train_config = load_config("pacs_dg", {"train.epochs": 10**6, "train.batch_size": 1}).train
    with pytest.raises(UserError, match="epochs must be at most 100000 with 10000 steps"):
        create_schedule(train_config, image_count=10_000)

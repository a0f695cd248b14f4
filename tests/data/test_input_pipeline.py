"""Tests of the batches that the input pipeline reads from resident and streaming stores."""

import dataclasses

import numpy as np
import pytest
from helpers import assert_trees_equal, make_images, write_domain
from PIL import Image

from ssl_da import UserError
from ssl_da.data.input_pipeline import InputPipeline
from ssl_da.data.inputs import Inputs
from ssl_da.data.store import open_stores
from ssl_da.data.task_builder import build_task

STREAM_NAMES = ("source", "target")


def create_task(sources, target=None):
    inputs = Inputs(sources, target)
    return build_task(inputs, labelled=True, adapt_to_target=True, validation_fraction=0.1, seed=0)


def open_task_stores(task, budget_bytes=1e9):
    return open_stores(task.nonempty_pools, 18, budget_bytes, decoded_domains={})


def test_per_domain_pipeline_draws_one_batch_from_each_domain():
    sources = [make_images(0, images_per_class=2), make_images(1, images_per_class=20)]
    task = create_task(sources, make_images(2, images_per_class=3))
    stores = open_task_stores(task)
    pipeline = InputPipeline(
        task, stores, stream_names=STREAM_NAMES, batch_size=4, seed=0, per_domain=True
    )
    for batches in pipeline.iterate_batches(first_step=0, end_step=5):
        assert batches["source"].domains.ravel().tolist() == [0] * 4 + [1] * 4
        assert batches["target"].domains.ravel().tolist() == [2] * 4


def test_streaming_resident_and_cached_stores_yield_same_batches(domain_root):
    task = create_task([domain_root / "source"], domain_root / "target")

    def read_batches(budget_bytes):
        stores = open_task_stores(task, budget_bytes)
        pipeline = InputPipeline(task, stores, stream_names=STREAM_NAMES, batch_size=8, seed=0)
        return list(pipeline.iterate_batches(first_step=2, end_step=9))

    streamed_batches = read_batches(budget_bytes=0)
    resident_batches = read_batches(budget_bytes=1e9)
    cached_batches = read_batches(budget_bytes=1e9)
    assert len(streamed_batches) == 7
    assert_trees_equal(resident_batches, streamed_batches)
    assert_trees_equal(cached_batches, streamed_batches)
    target_fields = [field.name for field in dataclasses.fields(streamed_batches[0]["target"])]
    assert target_fields == ["inputs", "domains", "indices"]
    for batches in streamed_batches:
        # The classes are sorted as blue, green, red: the reverse of the channel order.
        brightest_channels = batches["source"].inputs.mean((2, 3)).argmax(-1)
        np.testing.assert_array_equal(batches["source"].labels, 2 - brightest_channels)


def test_modified_file_invalidates_pixel_cache(tmp_path):
    write_domain(tmp_path, seed=5, images_per_class=1)
    open_task_stores(create_task([tmp_path]))
    Image.new("RGB", (20, 20), "white").save(tmp_path / "blue" / "000.png")
    source_store = open_task_stores(create_task([tmp_path]))["source"]
    assert next(source_store([np.array([0])])).min() == 255


def test_error_lists_every_unreadable_file(tmp_path):
    directory = write_domain(tmp_path, seed=6, images_per_class=2) / "red"
    (directory / "empty.jpg").touch()
    (directory / "bad_truncated.png").write_bytes((directory / "004.png").read_bytes()[:200])
    with pytest.raises(UserError, match=r"(?s)bad_truncated\.png.*empty\.jpg"):
        open_task_stores(create_task([tmp_path]))

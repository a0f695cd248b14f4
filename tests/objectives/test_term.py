"""Tests of the `Term` interface."""

import pytest
from helpers import TINY_OVERRIDES, load_latest_variables, make_images
from ml_collections import ConfigDict

import ssl_da


def test_external_term_trains_parameters_and_updates_state(tmp_path):
    config = ssl_da.load_config("default:deepall")
    config.loss.agreement = ConfigDict(
        {"term": "custom_term:Agreement", "streams": ("target",), "weight": 0.01}
    )
    unlabelled_images, _ = make_images(2, images_per_class=1)
    ssl_da.fit(
        make_images(0),
        make_images(1, images_per_class=7),
        unlabelled=[unlabelled_images],
        config=config,
        overrides=TINY_OVERRIDES,
        workdir=tmp_path,
    )
    variables = load_latest_variables(tmp_path)
    expected_state = {"epoch_count": 3, "image_count": 21 + 3, "progress": 11 / 12}
    assert variables["state"]["agreement"] == pytest.approx(expected_state)
    assert variables["params"]["agreement"]["scale"] != 1

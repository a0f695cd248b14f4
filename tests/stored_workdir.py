"""Archives small, partly trained workdirs in the current format for the migration tests.

Run this script whenever a release changes the workdir format.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
from flax import linen as nn
from helpers import TINY_OVERRIDES, fit_tiny_model, interrupt_at_step, make_images

import ssl_da
from ssl_da.models import layers
from ssl_da.models.backbones import BACKBONES, Backbone
from ssl_da.models.batch_norm import BatchNorm
from ssl_da.models.network import Network
from ssl_da.storage.migrations import FORMAT_VERSION

ARCHIVE_DIRECTORY = Path(__file__).parent / "testdata"
TEST_IMAGES = make_images(2, images_per_class=1)[0]

# Relative to the working directory. Resuming a run does not read it.
_WEIGHTS_FILE = "start.safetensors"
_WEIGHT_SHAPES = {
    "conv1": (64, 3, 5, 5),
    "conv2": (128, 64, 5, 5),
    "fc1": (1024, 128),
    "fc2": (1024, 1024),
}


class NarrowNetwork(Network):
    """Outputs eight features, so that the graph head's square kernels are small."""

    @nn.compact
    def convolve(self, maps, training):
        maps = layers.Conv(8, 3, stride=2, padding=1, name="conv")(maps)
        return nn.relu(BatchNorm(training, name="bn")(maps))

    def summarize(self, maps, training):
        return layers.average_pool(maps)


def register_narrow_backbone():
    """Returns a patch that registers `NarrowNetwork` as the backbone "narrow"."""
    return mock.patch.dict(BACKBONES, narrow=Backbone(NarrowNetwork, weights="none", image_size=16))


def fit_rotation(workdir):
    """Fine-tunes the digits backbone with `default:rotation`."""
    return fit_tiny_model(workdir, {"model.pretrained": _WEIGHTS_FILE, "train.log_every": 3})


def fit_frozen_model(workdir):
    """Trains `default` on the frozen digits backbone."""
    overrides = {
        "model.backbone": "digits",
        "model.pretrained": _WEIGHTS_FILE,
        "model.frozen": True,
        "data.image_size": 16,
        "train.dtype": "float32",
        "train.epochs": 3,
        "train.batch_size": 8,
        "train.log_every": 3,
    }
    source, target = make_images(0), make_images(1, images_per_class=7)
    return ssl_da.fit(source, target, overrides=overrides, workdir=workdir)


def fit_per_domain_model(workdir):
    """Trains SSG on two sources. Requires `register_narrow_backbone`."""
    overrides = TINY_OVERRIDES | {"model.backbone": "narrow", "train.log_every": 3}
    sources, target = [make_images(0), make_images(3)], make_images(1, images_per_class=7)
    return ssl_da.fit(sources, target, config="office31_ssg", overrides=overrides, workdir=workdir)


FIT_FUNCTIONS_BY_SUFFIX = {
    "": fit_rotation,
    "_frozen": fit_frozen_model,
    "_per_domain": fit_per_domain_model,
}
"""The function that trains each archived workdir, keyed by the suffix of the archive's name."""


def _write_sparse_weights():
    """Writes weights with eight nonzero units per layer, so that the checkpoints compress well."""
    rng = np.random.default_rng(0)
    tensors = {}
    for name, shape in _WEIGHT_SHAPES.items():
        weight = np.zeros(shape, np.float32)
        fan_in = weight[0, :8].size
        weight[:8, :8] = rng.normal(0, (2 / fan_in) ** 0.5, weight[:8, :8].shape)
        tensors[f"{name}.weight"] = weight
        tensors[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    safetensors.numpy.save_file(tensors, _WEIGHTS_FILE)


def _write_archive(fit_model, suffix):
    """Archives an interrupted run with its predictions and those of an uninterrupted run."""
    _write_sparse_weights()
    with interrupt_at_step(9), contextlib.suppress(KeyboardInterrupt):
        fit_model("archive/run")
    models = {"stopped": ssl_da.load("archive/run"), "finished": fit_model("reference")}
    expected = {name: model.predict_proba(TEST_IMAGES).tolist() for name, model in models.items()}
    Path("archive/expected.json").write_text(json.dumps(expected))
    archive_path = ARCHIVE_DIRECTORY / f"workdir_format_{FORMAT_VERSION}{suffix}"
    shutil.make_archive(archive_path, "zip", "archive")


def main():
    for suffix, fit_model in FIT_FUNCTIONS_BY_SUFFIX.items():
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(directory),
            register_narrow_backbone(),
        ):
            _write_archive(fit_model, suffix)


if __name__ == "__main__":
    main()

"""Trains one run per adaptation setting on the devices of this process.

Usage: `python train_settings.py DATA_DIRECTORY OUTPUT_DIRECTORY`. Prints a JSON object with the
number of images that the process decoded in each run.
"""

import json
import sys
from pathlib import Path
from unittest import mock

from helpers import TINY_OVERRIDES

import ssl_da
from ssl_da.data import reader, store
from ssl_da.data.inputs import Inputs
from ssl_da.training.run import run_training

OVERRIDES_BY_CONFIG = {
    "pacs_dg:rotation": {"data.resident_gb": 0.0},
    "pacs_da:jigsaw": {},
    "office31_pda:jigsaw_gamma_lambda": {"model.ten_crop": False, "train.learning_rate": 0.002},
    "office31_ssg:prototypes": {"train.learning_rate": 1e-3, "loss.domain_masking.mask_ratio": 0.5},
}


def get_workdir(output_directory, config_name):
    """Returns the workdir in which `train_config` trains `config_name`."""
    return output_directory / config_name.replace(":", "-")


def train_config(config_name, data_directory, output_directory):
    """Trains for two epochs on the domains `a`, `b` and `target` of `data_directory`."""
    overrides = TINY_OVERRIDES | {"train.epochs": 2} | OVERRIDES_BY_CONFIG[config_name]
    config = ssl_da.load_config(config_name, overrides)
    inputs = Inputs([data_directory / "a", data_directory / "b"], data_directory / "target")
    run_training(config, get_workdir(output_directory, config_name), inputs, write_events=False)


def main():
    data_directory, output_directory = map(Path, sys.argv[1:3])
    decode_counts = {}
    for config_name in OVERRIDES_BY_CONFIG:
        with (
            mock.patch.object(reader, "decode_image", wraps=reader.decode_image) as decode_spy,
            # Importing TensorFlow takes seconds and does not affect the result.
            mock.patch.object(reader, "has_tensorflow", return_value=False),
            # A cache hit would skip the calls that are counted.
            mock.patch.object(store, "load_cached_pixels", lambda key, read: read()),
        ):
            train_config(config_name, data_directory, output_directory)
        decode_counts[config_name] = len(decode_spy.call_args_list)
    print(json.dumps(decode_counts))


if __name__ == "__main__":
    main()

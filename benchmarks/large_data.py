"""Measures how start-up time, memory and throughput scale with the size of a streamed dataset.

It also times the indexing of a long list file. The generated images use about 1 GB of disk.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image
from tabulate import tabulate

from benchmarks import trials
from ssl_da.data import scan
from ssl_da.data.inputs import Inputs
from ssl_da.data.task_builder import build_task

_CLASS_COUNT = 345
_IMAGE_SHAPE = (24, 24, 3)
_WARM_UP_IMAGE_COUNT = 2000
_IMAGE_COUNTS = (20_000, 200_000)
_INDEXED_IMAGE_COUNT = 590_000
_SHORT_RUN_STEPS = 10
_TIMED_RUN_STEPS = 1000
_ROUND_COUNT = 3
_DIGEST_BYTES = 32
# The digest cache skips files that were modified in the last 2 seconds.
_MIN_FILE_AGE_SECONDS = 3
_TRAINING_OVERRIDES = {
    "model.backbone": "digits",
    "data.image_size": 16,
    "data.resident_gb": 0,
    "data.validation_fraction": 0.001,
    "train.log_every": 1,
}
_HEADER = ["Images", "Cold start, s", "Warm start, s", "Peak GB", "Images per second"]


class _RunMetrics(NamedTuple):
    startup_seconds: float
    peak_gb: float
    images_per_second: float


def _list_image_names(image_count: int) -> list[str]:
    return [f"class{i % _CLASS_COUNT}/{i}.jpg" for i in range(image_count)]


def _write_list_file(root: Path, image_count: int) -> Path:
    """Writes a list file of `image_count` paths and labels, without creating the images."""
    names = _list_image_names(image_count)
    list_path = root / f"{image_count}.txt"
    list_path.write_text("".join(f"{name} {i % _CLASS_COUNT}\n" for i, name in enumerate(names)))
    return list_path


def _write_dataset(root: Path, image_count: int) -> Path:
    """Writes `image_count` JPEG files unless they exist, and returns the path of their list."""
    names = _list_image_names(image_count)
    if not (root / names[-1]).exists():
        pixels = np.random.default_rng(0).integers(0, 256, _IMAGE_SHAPE, np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG")
        for index, name in enumerate(names):
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # The trailing index gives every file a distinct digest.
            path.write_bytes(buffer.getvalue() + str(index).encode())
    return _write_list_file(root, image_count)


def _measure_training(list_path: Path, workdir: Path, step_count: int) -> _RunMetrics:
    command = [sys.executable, "-m", "ssl_da", "train", "--config=pacs_dg:deepall"]
    command += [f"--workdir={workdir}", f"--source={list_path}"]
    command += trials.format_override_flags(_TRAINING_OVERRIDES | {"train.steps": step_count})
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    trials.wait_for_first_step(process, workdir)
    startup_seconds = time.perf_counter() - start_time
    _, _, usage = os.wait4(process.pid, 0)
    results = json.loads((workdir / "results.json").read_text())
    return _RunMetrics(
        startup_seconds=startup_seconds,
        peak_gb=usage.ru_maxrss / 1e6,
        images_per_second=results["images_per_second"],
    )


def _measure_indexing_seconds(list_path: Path) -> float:
    """Times parsing, labelling, splitting and ordering a list file, without reading its images."""
    random_digests = [os.urandom(_DIGEST_BYTES) for _ in range(_INDEXED_IMAGE_COUNT)]

    def get_random_digests(
        items: Sequence[Any], *_args: Any, **_kwargs: Any
    ) -> tuple[list[bytes], dict[int, str]]:
        return random_digests[: len(items)], {}

    start_time = time.perf_counter()
    with mock.patch.object(scan, "compute_digests", get_random_digests):
        task = build_task(
            Inputs([list_path]),
            labelled=True,
            adapt_to_target=True,
            validation_fraction=0.1,
            seed=0,
        )
    task.compute_fingerprint()
    task.compute_domain_digests()
    return time.perf_counter() - start_time


def _summarize_runs(cold_run: _RunMetrics, warm_runs: Sequence[_RunMetrics]) -> list[float]:
    """Returns the cells of `_HEADER` that follow the image count."""
    return [
        cold_run.startup_seconds,
        statistics.median(run.startup_seconds for run in warm_runs),
        max(cold_run.peak_gb, statistics.median(run.peak_gb for run in warm_runs)),
        statistics.median(run.images_per_second for run in warm_runs),
    ]


def main() -> None:
    """Prints the scaling table and the indexing time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, required=True, help="new directory for the images and the workdirs"
    )
    output_directory = parser.parse_args().output
    os.environ["SSL_DA_CACHE"] = str(output_directory / "cache")

    # Populate the compilation cache, so that the cold starts exclude compilation.
    warm_up_list_path = _write_dataset(output_directory / "warm-up", _WARM_UP_IMAGE_COUNT)
    _measure_training(warm_up_list_path, output_directory / "compilation", _SHORT_RUN_STEPS)

    list_paths = {
        image_count: _write_dataset(output_directory / str(image_count), image_count)
        for image_count in _IMAGE_COUNTS
    }
    time.sleep(_MIN_FILE_AGE_SECONDS)
    cold_runs = {
        image_count: _measure_training(
            list_path, output_directory / f"cold-{image_count}", _SHORT_RUN_STEPS
        )
        for image_count, list_path in list_paths.items()
    }
    warm_runs: dict[int, list[_RunMetrics]] = {image_count: [] for image_count in _IMAGE_COUNTS}
    # Interleave the dataset sizes, because the speed of a shared machine drifts.
    for round_index in range(_ROUND_COUNT):
        for image_count, list_path in list_paths.items():
            workdir = output_directory / f"warm-{image_count}-{round_index}"
            warm_runs[image_count].append(_measure_training(list_path, workdir, _TIMED_RUN_STEPS))
    rows = [
        [image_count, *_summarize_runs(cold_runs[image_count], warm_runs[image_count])]
        for image_count in cold_runs
    ]
    print(tabulate(rows, headers=_HEADER, tablefmt="github", floatfmt=".2f"))

    largest_dataset_root = list_paths[max(_IMAGE_COUNTS)].parent
    long_list_path = _write_list_file(largest_dataset_root, _INDEXED_IMAGE_COUNT)
    seconds = _measure_indexing_seconds(long_list_path)
    print(f"A list of {_INDEXED_IMAGE_COUNT:,} images is parsed and indexed in {seconds:.1f} s.")


if __name__ == "__main__":
    main()

"""Compares the wall time of `ssl-da sweep` with the time spent in its train steps.

All arguments are passed to `ssl-da sweep`.
"""

import argparse
import subprocess
import sys
import time

from ssl_da.storage.metadata import RunMetadata
from ssl_da.storage.workdir import find_workdirs


def _count_images_per_step(metadata: RunMetadata) -> int:
    config = metadata.config
    batch_count = len(config.data.sources) if config.data.per_domain else 1
    has_target_stream = any("target" in term.streams for term in config.loss.values())
    if has_target_stream:
        batch_count += 1
    return config.train.batch_size * batch_count


def main() -> None:
    """Runs the sweep, and prints both durations and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workdir", required=True, help="new directory for the sweep")
    args, _ = parser.parse_known_args()
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ssl_da", "sweep", *sys.argv[1:]], check=True)
    total_seconds = time.perf_counter() - start_time
    workdirs = find_workdirs([args.workdir])
    step_seconds = 0.0
    for workdir in workdirs:
        results = workdir.load_results() or {}
        image_count = results["steps"] * _count_images_per_step(workdir.load_metadata())
        step_seconds += image_count / results["images_per_second"]
    print(
        f"{len(workdirs)} runs: {total_seconds:.0f} s in total, {step_seconds:.0f} s in train "
        f"steps, ratio {total_seconds / step_seconds:.3f}"
    )


if __name__ == "__main__":
    main()

"""Runs the GPU benchmarks: a precision check, throughput against PyTorch, and PACS accuracy.

TensorFlow is not required. Rerun the same command to resume after an interruption.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import training, trials
from benchmarks.trials import TrialRunner
from benchmarks.workload import Workload
from ssl_da.config.loading import load_config_namespace

_STAGES = ["check", "speed", "rows"]
_PRETEXT_VARIANTS = ("rotation", "jigsaw", "jigsaw_rotation")
_CONFIG_SPECS_BY_GROUP = {
    "methods": [
        *(f"pacs_da:{variant}" for variant in _PRETEXT_VARIANTS),
        *(f"pacs_dg:{variant}" for variant in _PRETEXT_VARIANTS),
        "pacs_dg:deepall",
    ],
    "best": ["pacs_da:best", "pacs_dg:best"],
    "ablations": [
        f"pacs_da:{variant}"
        for variant in load_config_namespace("pacs_da")["VARIANTS"]
        if variant not in ("deepall", "best", *_PRETEXT_VARIANTS)
    ],
}
_WORKLOAD_NAMES = ["resnet18:dg", "resnet18:da", "resnet50:dg", "resnet50:da"]
_SMOKE_TEST_SWEEP_COUNT = 2
_SMOKE_TEST_FLAGS = [
    "--tasks=sketch",
    "--config.data.image_size=33",
    "--config.train.batch_size=32",
    "--config.train.steps=2",
]
_MAX_RELATIVE_LOSS_ERROR = 0.02
_MIN_GRADIENT_COSINE = 0.9


def _check_step_precision(runner: TrialRunner, workload: Workload, weights: str) -> None:
    """Exits if the loss or the gradient of one bfloat16 step differs too much from float32."""
    result = runner.call_function(
        f"check: {workload.title}",
        "ssl_da_measurements:compare_step_precisions",
        workload=workload,
        weights=weights,
    )
    metrics = result["value"]
    print(f"Loss of one step by dtype, and gradient cosine similarity: {metrics}\n", flush=True)
    loss_error = abs(metrics["bfloat16"] / metrics["float32"] - 1)
    gradient_cosine = metrics["gradient_cosine"]
    # NaN fails both comparisons.
    is_close = loss_error < _MAX_RELATIVE_LOSS_ERROR and gradient_cosine > _MIN_GRADIENT_COSINE
    if not is_close:
        sys.exit(
            "The bfloat16 step must match float32 with a relative loss error below "
            f"{_MAX_RELATIVE_LOSS_ERROR} and a gradient cosine above {_MIN_GRADIENT_COSINE}; "
            f"got {loss_error:.4f} and {gradient_cosine:.4f}."
        )


def _run_sweeps(
    runner: TrialRunner, sweeps: Sequence[tuple[str, int]], flags: Sequence[str], job_count: int
) -> None:
    """Runs one sweep per `(config_spec, seed)`, `job_count` at a time, and prints the report."""
    # Concurrent processes share the GPU: one uses it while another starts or writes a checkpoint.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    runs_directory = runner.output_directory / "runs"

    def run_sweep(sweep: tuple[str, int]) -> None:
        config_spec, seed = sweep
        config_name = config_spec.partition(":")[0]
        arguments = [
            "sweep",
            f"--seeds={seed}",
            f"--workdir={runs_directory / config_name}",
            f"--config={config_spec}",
            *flags,
        ]
        runner.run_cli(f"{config_spec}, seed {seed}", arguments)

    with ThreadPoolExecutor(job_count) as executor:
        list(executor.map(run_sweep, sweeps))  # Iterating re-raises the exception of a sweep.
    subprocess.run(
        [sys.executable, "-m", "ssl_da", "report", runs_directory, "--format=markdown"], check=True
    )


def _create_workload(root: str, name: str) -> Workload:
    backbone, setting = name.split(":")
    return Workload(
        root=root,
        backbone=backbone,
        setting=setting,
        batch_size=128,
        image_size=222,
        step_count=120,
    )


def _parse_arguments() -> argparse.Namespace:
    parser = trials.create_parser(__doc__)
    parser.add_argument(
        "--stages", nargs="+", choices=_STAGES, default=_STAGES, help="stages to run; default: all"
    )
    parser.add_argument(
        "--weights",
        default="timm/resnet18.tv_in1k",
        help="ResNet-18 weights, as a hub model or a safetensors file; default: %(default)s",
    )
    parser.add_argument(
        "--works",
        nargs="+",
        choices=_WORKLOAD_NAMES,
        default=_WORKLOAD_NAMES,
        help="workloads to time; default: all",
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        choices=_CONFIG_SPECS_BY_GROUP,
        default=list(_CONFIG_SPECS_BY_GROUP),
        help="groups of variants to train; default: all",
    )
    parser.add_argument("--seeds", type=int, default=3, help="seed count; default: %(default)s")
    parser.add_argument(
        "--jobs", type=int, default=1, help="number of concurrent sweeps; default: %(default)s"
    )
    parser.add_argument("--small", action="store_true", help="run a smoke test sized for a CPU")
    return parser.parse_args()


def main() -> None:
    """Runs the stages in `--stages`."""
    args = _parse_arguments()
    runner = TrialRunner(args.output / "small" if args.small else args.output)
    root = trials.resolve_data_root(args.pacs)
    has_gpu = runner.detect_gpu()
    sweep_flags = [f"--config.data.root={root}", f"--config.model.pretrained={args.weights}"]
    workloads = [_create_workload(root, name) for name in args.works]
    sweeps = [
        (config_spec, seed)
        for group in args.rows
        for seed in range(args.seeds)
        for config_spec in _CONFIG_SPECS_BY_GROUP[group]
    ]
    if args.small:
        workloads = [
            Workload(
                root=root,
                backbone="resnet18",
                setting="dg",
                batch_size=32,
                image_size=64,
                step_count=2,
            )
        ]
        sweeps = sweeps[:_SMOKE_TEST_SWEEP_COUNT]
        sweep_flags += _SMOKE_TEST_FLAGS
    if "check" in args.stages:
        _check_step_precision(runner, workloads[0], args.weights)
    if "speed" in args.stages:
        training.compare_training_rates(
            runner, workloads, has_gpu=has_gpu, round_count=1, try_compile=not args.small
        )
    if "rows" in args.stages:
        _run_sweeps(runner, sweeps, sweep_flags, args.jobs)


if __name__ == "__main__":
    main()

"""Times commands end to end: `predict` and `evaluate` against PyTorch, and `train`'s start-up."""

import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import trials
from benchmarks.training import check_torch_device, list_worker_counts
from benchmarks.trials import TrialResult, TrialRunner
from benchmarks.workload import Workload, open_pacs

_IMAGE_SIZES = {"resnet18": 222, "dinov2_small": 224}
_MIN_TRAINING_IMAGE_COUNT = 100
_INFERENCE_HEADER = [
    "Command",
    "ssl-da, s",
    "Eager, s",
    "Tuned, s",
    "x eager",
    "x tuned",
    "Peak GB: ssl-da, eager, tuned",
]


def _copy_image_sample(root: str, image_count: int, output_directory: Path) -> Path:
    """Copies `image_count` PACS images into class directories, interleaving the four domains."""
    sources, target = open_pacs(root)
    examples_by_domain = [
        zip(domain.get_image_names(), domain.labels, strict=True) for domain in (*sources, target)
    ]
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*examples_by_domain))
    examples = [example for example in interleaved if example is not None]
    stride = len(examples) // image_count
    for index, (path, label) in enumerate(examples[::stride][:image_count]):
        class_directory = output_directory / str(label)
        class_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, class_directory / f"{index}{Path(path).suffix}")
    return output_directory


def _train_model(runner: TrialRunner, backbone: str, source_directory: Path) -> Path:
    """Trains for one step, and returns the workdir."""
    workdir = runner.output_directory / "model"
    overrides = {
        "model.backbone": backbone,
        "data.image_size": _IMAGE_SIZES[backbone],
        "train.steps": 1,
    }
    arguments = ["train", f"--workdir={workdir}", f"--source={source_directory}"]
    runner.run_cli("model", arguments + trials.format_override_flags(overrides))
    return workdir


def _format_inference_row(
    title: str, ssl_da_result: TrialResult, baseline_results: list[TrialResult]
) -> list[str]:
    results = [ssl_da_result, *baseline_results]
    durations = [f"{result['seconds']:.1f}" for result in results]
    speedups = [
        f"{result['seconds'] / ssl_da_result['seconds']:.2f}" for result in baseline_results
    ]
    peak_memory = ", ".join(f"{result['peak_gb']:.1f}" for result in results)
    return [title, *durations, *speedups, peak_memory]


def _compare_inference(
    runner: TrialRunner,
    *,
    root: str,
    temporary_directory: Path,
    backbone: str,
    image_counts: list[int],
) -> None:
    """Prints the duration and peak memory of `predict`, `evaluate` and the PyTorch baselines."""
    has_gpu = runner.detect_gpu()
    check_torch_device(runner, has_gpu)
    image_directories = {
        image_count: _copy_image_sample(root, image_count, temporary_directory / str(image_count))
        for image_count in sorted(image_counts)
    }
    # Train on a different sample than the timed ones. Otherwise a frozen backbone would read the
    # features of the timed images from the cache.
    training_image_count = _MIN_TRAINING_IMAGE_COUNT
    while training_image_count in image_counts:
        training_image_count += 1
    source = _copy_image_sample(root, training_image_count, temporary_directory / "source")
    workdir = _train_model(runner, backbone, source)

    def measure_torch(image_count: int, *, is_tuned: bool, worker_count: int) -> TrialResult:
        return runner.call_function(
            f"{image_count} images: PyTorch, tuned {is_tuned}, {worker_count} workers",
            "torch_baseline:predict_directory",
            image_directory=str(image_directories[image_count]),
            output_path=str(temporary_directory / "torch_predictions.csv"),
            backbone=backbone,
            image_size=_IMAGE_SIZES[backbone],
            is_tuned=is_tuned,
            worker_count=worker_count,
        )

    def measure_predict(name: str, image_count: int) -> TrialResult:
        arguments = [
            "predict",
            f"--workdir={workdir}",
            f"--images={image_directories[image_count]}",
            f"--output={temporary_directory / 'predictions.csv'}",
        ]
        return runner.run_cli(name, arguments)

    def measure_evaluate(name: str, image_count: int) -> TrialResult:
        arguments = ["evaluate", f"--workdir={workdir}", f"--data={image_directories[image_count]}"]
        return runner.run_cli(name, arguments)

    def measure_eager_seconds(worker_count: int) -> float:
        median_count = statistics.median_high(image_counts)
        return measure_torch(median_count, is_tuned=False, worker_count=worker_count)["seconds"]

    measure_predict("compilation cache warm-up", min(image_counts))
    worker_count = min(list_worker_counts(has_gpu), key=measure_eager_seconds)
    rows = []
    for image_count in image_directories:
        predict_result = measure_predict(f"{image_count} images: predict", image_count)
        eager_result = measure_torch(image_count, is_tuned=False, worker_count=worker_count)
        evaluate_result = measure_evaluate(f"{image_count} images: evaluate", image_count)
        tuned_result = measure_torch(image_count, is_tuned=True, worker_count=worker_count)
        for command, result in (("predict", predict_result), ("evaluate", evaluate_result)):
            title = f"`{command}`, {image_count} images"
            rows.append(_format_inference_row(title, result, [eager_result, tuned_result]))
    trials.print_table(_INFERENCE_HEADER, rows)


def measure_first_step_latency(root: str, config: str) -> float:
    """Measures the start-up time of `ssl-da train` on all of PACS.

    Args:
      root: Directory of PACS.
      config: Value of `--config`.

    Returns:
      Seconds from the start of the process to the end of its first step.
    """
    overrides = {"data.root": root, "data.target": "sketch", "train.log_every": 1}
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "ssl_da", "train", f"--workdir={workdir}"]
        command += [f"--config={config}", *trials.format_override_flags(overrides)]
        start_time = time.perf_counter()
        with subprocess.Popen(command) as process:
            trials.wait_for_first_step(process, Path(workdir))
            process.kill()
            return time.perf_counter() - start_time


def _measure_startup_and_memory(runner: TrialRunner, root: str) -> None:
    """Prints the start-up times of `--help` and `train`, and the peak memory of adaptation."""
    help_seconds = runner.run_cli("help", ["--help"])["seconds"]
    rows = [["`ssl-da --help`", f"{help_seconds:.2f} s"]]
    function_path = "commands:measure_first_step_latency"
    for config in ("pacs_dg", "pacs_da"):
        title = f"`train --config {config}` to the end of its first step"
        runner.call_function(f"{title}, cache warm-up", function_path, root=root, config=config)
        name = f"{title}, warm caches"
        seconds = runner.call_function(name, function_path, root=root, config=config)["value"]
        rows.append([name, f"{seconds:.1f} s"])
    workload = Workload(
        root=root,
        backbone="resnet18",
        setting="da",
        batch_size=128,
        image_size=_IMAGE_SIZES["resnet18"],
        step_count=4,
    )
    result = runner.call_function(
        f"{workload.title}: memory", "ssl_da_measurements:measure_training_rate", workload=workload
    )
    rows.append([f"Peak memory, {workload.title}", f"{result['peak_gb']:.1f} GB"])
    trials.print_table(["Measurement", "Result"], rows)


def main() -> None:
    """Prints the inference table and, for ResNet-18, the start-up table."""
    parser = trials.create_parser(__doc__)
    parser.add_argument(
        "--backbone", choices=_IMAGE_SIZES, default="resnet18", help="default: %(default)s"
    )
    parser.add_argument(
        "--counts",
        type=int,
        nargs="+",
        default=[10, 500, 5000],
        help="image counts to time; default: %(default)s",
    )
    args = parser.parse_args()
    runner = TrialRunner(args.output / args.backbone)
    root = trials.resolve_data_root(args.pacs)
    with tempfile.TemporaryDirectory() as temporary_directory:
        _compare_inference(
            runner,
            root=root,
            temporary_directory=Path(temporary_directory),
            backbone=args.backbone,
            image_counts=args.counts,
        )
    if args.backbone == "resnet18":
        _measure_startup_and_memory(runner, root)


if __name__ == "__main__":
    main()

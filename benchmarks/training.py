"""Measures training throughput and peak memory of ssl-da and the two PyTorch baselines."""

import os
import statistics
import sys
from collections.abc import Sequence

from benchmarks import trials
from benchmarks.trials import TrialResult, TrialRunner
from benchmarks.workload import Workload

_HEADER = [
    "Workload",
    "ssl-da",
    "Eager",
    "Tuned",
    "x eager",
    "x tuned",
    "ssl-da, step only",
    "Tuned, step only",
    "Peak GB: ssl-da, eager, tuned",
    "Workers; compiled",
]


def list_worker_counts(has_gpu: bool) -> list[int]:
    """Lists the candidate values of the PyTorch loader's `num_workers`; 0 only without a GPU."""
    core_count = os.cpu_count() or 1
    worker_counts = {core_count // 2, core_count}
    if not has_gpu:
        worker_counts.add(0)
    return sorted(worker_counts)


def check_torch_device(runner: TrialRunner, has_gpu: bool) -> None:
    """Prints PyTorch's version and device, and checks that JAX uses the same device type.

    Args:
      runner: Runner for the PyTorch process.
      has_gpu: Whether JAX uses a GPU.

    Raises:
      SystemExit: If only one of the frameworks uses a GPU.
    """
    runtime = runner.call_function("PyTorch", "torch_baseline:describe_runtime")["value"]
    print(f"PyTorch {runtime['version']} on {runtime['device']}\n")
    jax_device = "cuda" if has_gpu else "cpu"
    if runtime["device"] != jax_device:
        sys.exit(
            "JAX and PyTorch must use the same device type; "
            f"got {jax_device} for JAX and {runtime['device']} for PyTorch."
        )


def _measure_torch(
    runner: TrialRunner,
    workload: Workload,
    *,
    round_index: int = 0,
    is_tuned: bool = False,
    use_compile: bool = False,
    worker_count: int = 0,
    repeat_batch: bool = False,
) -> TrialResult:
    options = {
        "is_tuned": is_tuned,
        "use_compile": use_compile,
        "worker_count": worker_count,
        "repeat_batch": repeat_batch,
    }
    name = f"{workload.title}: PyTorch {options}, round {round_index}"
    return runner.call_function(
        name, "torch_baseline:measure_training_rate", workload=workload, **options
    )


def _select_torch_options(
    runner: TrialRunner, workload: Workload, *, has_gpu: bool, try_compile: bool
) -> tuple[int, bool]:
    """Returns the eager baseline's fastest worker count, and whether `torch.compile` is faster."""

    def measure_eager_rate(worker_count: int) -> float:
        return _measure_torch(runner, workload, worker_count=worker_count)["value"]

    def measure_step_rate(use_compile: bool) -> float:
        result = _measure_torch(
            runner, workload, is_tuned=True, use_compile=use_compile, repeat_batch=True
        )
        return result["value"]

    worker_count = max(list_worker_counts(has_gpu), key=measure_eager_rate)
    uncompiled_rate = measure_step_rate(use_compile=False)
    try:
        use_compile = try_compile and measure_step_rate(use_compile=True) > uncompiled_rate
    except trials.TrialError as error:
        print(f"torch.compile failed, so the tuned baseline runs uncompiled: {error}")
        use_compile = False
    return worker_count, use_compile


def _format_speedup(results: Sequence[TrialResult], baseline_results: Sequence[TrialResult]) -> str:
    """Formats the median per-round throughput ratio and, for several rounds, the range."""
    ratios = [
        result["value"] / baseline_result["value"]
        for result, baseline_result in zip(results, baseline_results, strict=True)
    ]
    text = f"{statistics.median(ratios):.2f}"
    if len(ratios) > 1:
        text += f" ({min(ratios):.2f} to {max(ratios):.2f})"
    return text


def _measure_table_row(
    runner: TrialRunner,
    workload: Workload,
    *,
    worker_count: int,
    use_compile: bool,
    round_count: int,
) -> list[str]:
    """Measures one workload and returns its cells in the order of `_HEADER`."""
    eager_results, ssl_da_results, tuned_results = [], [], []
    # Interleave the implementations, because the speed of a shared machine drifts.
    for round_index in range(round_count):
        eager_results.append(
            _measure_torch(runner, workload, round_index=round_index, worker_count=worker_count)
        )
        name = f"{workload.title}: ssl-da, round {round_index}"
        ssl_da_results.append(
            runner.call_function(
                name, "ssl_da_measurements:measure_training_rate", workload=workload
            )
        )
        tuned_results.append(
            _measure_torch(
                runner,
                workload,
                round_index=round_index,
                worker_count=worker_count,
                is_tuned=True,
                use_compile=use_compile,
            )
        )
    ssl_da_step_result = runner.call_function(
        f"{workload.title}: ssl-da, step only",
        "ssl_da_measurements:measure_step_rate",
        workload=workload,
    )
    tuned_step_result = _measure_torch(
        runner, workload, is_tuned=True, use_compile=use_compile, repeat_batch=True
    )

    rate_cells, memory_cells = [], []
    for results in (ssl_da_results, eager_results, tuned_results):
        rate_cells.append(f"{statistics.median(result['value'] for result in results):.1f}")
        memory_cells.append(f"{max(result['peak_gb'] for result in results):.1f}")
    return [
        workload.title,
        *rate_cells,
        _format_speedup(ssl_da_results, eager_results),
        _format_speedup(ssl_da_results, tuned_results),
        f"{ssl_da_step_result['value']:.1f}",
        f"{tuned_step_result['value']:.1f}",
        ", ".join(memory_cells),
        f"{worker_count}; {'yes' if use_compile else 'no'}",
    ]


def compare_training_rates(
    runner: TrialRunner,
    workloads: Sequence[Workload],
    *,
    has_gpu: bool,
    round_count: int,
    try_compile: bool = True,
) -> None:
    """Prints a table of images per second and peak memory, with one row per workload.

    Args:
      runner: Runner for the measurements.
      workloads: Workloads to time. The PyTorch options of a backbone are selected on its first
        workload.
      has_gpu: Whether JAX uses a GPU.
      round_count: Number of measurements per implementation and workload.
      try_compile: Whether the tuned baseline may use `torch.compile`.
    """
    check_torch_device(runner, has_gpu)
    options_by_backbone: dict[str, tuple[int, bool]] = {}
    rows = []
    for workload in workloads:
        if workload.backbone not in options_by_backbone:
            options_by_backbone[workload.backbone] = _select_torch_options(
                runner, workload, has_gpu=has_gpu, try_compile=try_compile
            )
        worker_count, use_compile = options_by_backbone[workload.backbone]
        row = _measure_table_row(
            runner,
            workload,
            worker_count=worker_count,
            use_compile=use_compile,
            round_count=round_count,
        )
        rows.append(row)
    trials.print_table(_HEADER, rows)


def _list_workloads(root: str) -> list[Workload]:
    return [
        Workload(
            root=root,
            backbone="resnet18",
            setting="dg",
            batch_size=32,
            image_size=222,
            step_count=10,
        ),
        Workload(
            root=root,
            backbone="resnet18",
            setting="dg",
            batch_size=128,
            image_size=222,
            step_count=4,
        ),
        Workload(
            root=root,
            backbone="resnet18",
            setting="da",
            batch_size=128,
            image_size=222,
            step_count=4,
        ),
        Workload(
            root=root,
            backbone="resnet50",
            setting="dg",
            batch_size=32,
            image_size=222,
            step_count=4,
        ),
        Workload(
            root=root,
            backbone="resnet50",
            setting="da",
            batch_size=32,
            image_size=222,
            step_count=4,
        ),
        Workload(
            root=root, backbone="digits", setting="dg", batch_size=32, image_size=33, step_count=360
        ),
    ]


def main() -> None:
    """Prints the training table for the backbones in `--backbones`."""
    parser = trials.create_parser(__doc__)
    parser.add_argument(
        "--rounds", type=int, default=2, help="measurements per cell; default: %(default)s"
    )
    parser.add_argument(
        "--backbones",
        nargs="+",
        default=["resnet18", "resnet50", "digits"],
        help="backbones to time; default: %(default)s",
    )
    args = parser.parse_args()
    runner = TrialRunner(args.output)
    root = trials.resolve_data_root(args.pacs)
    has_gpu = runner.detect_gpu()
    workloads = [
        workload for workload in _list_workloads(root) if workload.backbone in args.backbones
    ]
    compare_training_rates(runner, workloads, has_gpu=has_gpu, round_count=args.rounds)


if __name__ == "__main__":
    main()

"""The `sweep` and `report` commands, which operate on many runs."""

import argparse
import functools
import sys
from typing import TYPE_CHECKING

from ssl_da.cli import options
from ssl_da.errors import UserError
from ssl_da.utils.files import as_path

if TYPE_CHECKING:
    from ssl_da.experiments.grid import GridAxis


def _parse_list(text: str) -> tuple[str, ...]:
    """Parses comma-separated values, dropping empty and duplicate ones."""
    values = (value.strip() for value in text.split(","))
    return tuple(dict.fromkeys(value for value in values if value))


def _parse_grid_axis(text: str) -> "GridAxis":
    """Parses `KEY[+KEY...]=VALUE,VALUE,...` into its keys and its values."""
    keys_text, _, values_text = text.removeprefix("config.").partition("=")
    values = _parse_list(values_text)
    if not values:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE,VALUE,...; got '{text}'")
    return tuple(keys_text.split("+")), values


def _parse_shard(text: str) -> tuple[int, int]:
    """Parses `I/N` into the 1-based shard index and the shard count."""
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"expected I/N with 1 <= I <= N; got '{text}'")
    return int(index), int(count)


def _run_sweep(args: argparse.Namespace) -> None:
    from ssl_da.experiments import grid

    all_jobs = grid.plan_jobs(
        args.config,
        overrides=args.overrides,
        update_config=functools.partial(options.apply_data_options, args),
        variants=args.variants,
        tasks=args.tasks,
        seeds=args.seeds,
        axes=args.grid,
    )
    shard_index, shard_count = args.part
    start = (shard_index - 1) * len(all_jobs) // shard_count
    stop = shard_index * len(all_jobs) // shard_count
    jobs = all_jobs[start:stop]
    sweep_directory = as_path(args.workdir)
    if args.dry_run:
        # A single write, so that the lines of concurrent shards cannot be interleaved.
        sys.stdout.write("".join(f"{sweep_directory / job.relative_path}\n" for job in jobs))
        return

    from ssl_da.experiments import sweep

    results, failures = sweep.run_jobs(jobs, sweep_directory)
    sweep.report_results(
        jobs,
        results,
        output_directory=sweep_directory if shard_count == 1 else None,
        across_tasks=args.choose == "shared",
    )
    if failures:
        details = "".join(f"\n  {path}: {message}" for path, message in failures.items())
        raise UserError(f"{len(failures)} of {len(jobs)} runs failed:{details}")


def _run_report(args: argparse.Namespace) -> None:
    from ssl_da.experiments import formats, runs, tables

    groups = runs.group_runs(runs.find_runs(args.workdirs))
    if args.html:
        from ssl_da.experiments import html_report

        html_report.write_report(groups, as_path(args.html))
    all_tables = [table for group in groups for table in tables.build_tables(group)]
    print(formats.render_tables(all_tables, args.format))


def _add_sweep_command(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers, "sweep", _run_sweep, "train every combination of task, variant, seed and --grid"
    )
    parser.add_argument("--workdir", required=True, help="parent directory of the runs' workdirs")
    options.add_data_options(parser)
    options.add_config_option(parser)
    parser.add_argument(
        "--variants", type=_parse_list, default=(), help="default: the variant in --config, or all"
    )
    parser.add_argument(
        "--tasks", type=_parse_list, default=(), help="such as sketch or dslr>webcam; default: all"
    )
    parser.add_argument("--seeds", type=_parse_list, default=(), help="default: 0,1,2")
    parser.add_argument(
        "--grid",
        type=_parse_grid_axis,
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values of a config key; may be repeated; KEY+KEY sets two keys to the same value",
    )
    parser.add_argument(
        "--choose",
        choices=("task", "shared"),
        default="task",
        help="select a grid point by source validation accuracy per task, or one for all tasks",
    )
    parser.add_argument(
        "--part", type=_parse_shard, default=(1, 1), metavar="I/N", help="run only shard I of N"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the workdirs without training")


def _add_report_command(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers, "report", _run_report, "summarize finished runs as tables and plots"
    )
    parser.add_argument(
        "workdirs", nargs="+", metavar="W", help="workdirs, or directories that contain workdirs"
    )
    parser.add_argument(
        "--format", choices=("terminal", "markdown", "latex", "csv"), default="terminal"
    )
    parser.add_argument("--html", metavar="F.html", help="also write an HTML report with plots")


def add_commands(subparsers: options.Subparsers) -> None:
    """Registers `sweep` and `report` with `subparsers`."""
    _add_sweep_command(subparsers)
    _add_report_command(subparsers)

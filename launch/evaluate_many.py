"""Evaluates the checkpoints of many runs on labelled images in one process, and prints CSV.

python -m launch.evaluate_many RUNS [RUNS ...] --data DIR [--data DIR ...] [--last]
"""

import csv
import itertools
import shlex
import sys
from collections.abc import Sequence

import ssl_da
from launch import common
from ssl_da.data.formats import open_domain
from ssl_da.storage.workdir import find_workdirs
from ssl_da.utils.escaping import escape_spreadsheet_cell

_METRIC_NAMES = ("accuracy", "mean_class_accuracy", "num_images")


def _print_commands(
    workdirs: Sequence[str], checkpoints: Sequence[str], data_paths: Sequence[str]
) -> None:
    """Prints the equivalent `ssl-da evaluate` command for each CSV row."""
    for workdir, checkpoint, data_path in itertools.product(workdirs, checkpoints, data_paths):
        command = ["ssl-da", "evaluate", f"--workdir={workdir}", f"--data={data_path}"]
        if checkpoint == "last":
            command.append("--last")
        print(shlex.join(command))


def _evaluate_checkpoints(
    workdirs: Sequence[str], checkpoints: Sequence[str], data_paths: Sequence[str]
) -> int:
    """Writes one CSV row per evaluation to stdout, and returns 1 if any failed, else 0."""
    domains = {data_path: open_domain(data_path) for data_path in data_paths}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["workdir", "checkpoint", "data", *_METRIC_NAMES])
    exit_status = 0
    for workdir, checkpoint, data_path in itertools.product(workdirs, checkpoints, domains):
        try:
            model = ssl_da.load(workdir, last=checkpoint == "last")
            metrics = model.evaluate(domains[data_path])
        except ssl_da.UserError as error:
            print(f"Cannot evaluate {workdir} on {data_path}: {error}", file=sys.stderr)
            exit_status = 1
            continue
        values = [metrics.get(name) for name in _METRIC_NAMES]
        writer.writerow([workdir, checkpoint, escape_spreadsheet_cell(data_path, "./"), *values])
        sys.stdout.flush()
    return exit_status


def main() -> int:
    """Runs the script and returns its exit status."""
    parser = common.create_parser(__doc__)
    parser.add_argument("runs", nargs="+", help="workdirs, or directories that contain workdirs")
    parser.add_argument(
        "--data",
        action="append",
        required=True,
        metavar="DIR",
        help="labelled images to evaluate on; may be repeated",
    )
    parser.add_argument(
        "--last", action="store_true", help="also evaluate the last checkpoint of each run"
    )
    args = parser.parse_args()
    workdirs = [str(workdir.path) for workdir in find_workdirs(args.runs)]
    checkpoints = ["selected", "last"] if args.last else ["selected"]
    if args.dry_run:
        _print_commands(workdirs, checkpoints, args.data)
        return 0
    return _evaluate_checkpoints(workdirs, checkpoints, args.data)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ssl_da.UserError as error:
        sys.exit(str(error))

"""Runs ssl-da on selected local GPUs: one process for `train`, one process per GPU for `sweep`.

python -m launch.gpus --gpus 0,1,2,3 -- sweep --workdir W --config pacs_dg ...
"""

import os
import shlex
import signal
import subprocess
import sys

from launch import common

type Stage = dict[str, list[str]]
"""Commands that run concurrently, keyed by their value of `CUDA_VISIBLE_DEVICES`."""


def _build_stages(gpu_ids: list[str], cli_arguments: list[str]) -> list[Stage]:
    """Returns the stages in execution order."""
    command = common.build_cli_command(cli_arguments)
    if cli_arguments[0] != "sweep" or len(gpu_ids) == 1:
        return [{",".join(gpu_ids): command}]
    shard_commands = common.build_shard_commands(cli_arguments, len(gpu_ids))
    shard_stage = dict(zip(gpu_ids, shard_commands, strict=True))
    # The unsharded sweep skips the finished runs and only aggregates their results.
    summary_stage = {gpu_ids[0]: command}
    return [shard_stage, summary_stage]


def _run_stage(stage: Stage) -> int:
    """Runs the commands concurrently and returns the largest absolute return code."""
    processes = [
        subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": visible_devices})
        for visible_devices, command in stage.items()
    ]

    def forward_signal(signal_number: int, _frame: object) -> None:
        for process in processes:
            process.send_signal(signal_number)

    # The terminal delivers SIGINT to the child processes directly. Keep waiting while they
    # write their checkpoints.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, forward_signal)
    return max(abs(process.wait()) for process in processes)


def main() -> None:
    """Runs the stages in order, and exits with the status of the first one that fails."""
    parser = common.create_parser(__doc__)
    parser.add_argument("--gpus", required=True, help="comma-separated GPU indices")
    args, cli_arguments = common.parse_launch_arguments(parser)
    unique_gpu_ids = list(dict.fromkeys(args.gpus.split(",")))
    for stage in _build_stages(unique_gpu_ids, cli_arguments):
        for visible_devices, command in stage.items():
            assignment = f"CUDA_VISIBLE_DEVICES={shlex.quote(visible_devices)}"
            print(f"{assignment} {shlex.join(command)}", flush=True)
        if args.dry_run:
            continue
        exit_status = _run_stage(stage)
        if exit_status != 0:
            sys.exit(exit_status)


if __name__ == "__main__":
    main()

"""Submits a training run (on one or more nodes) or a sweep (as a job array) to Slurm.

    python -m launch.slurm --nodes 2 --gpus 8 -- train --workdir W ...
    python -m launch.slurm --array 12 --gpus 1 -- sweep --workdir W ...

A job that is pre-empted or nears its time limit writes a checkpoint, is requeued, and resumes.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import time
import zlib
from typing import Any

from launch import common

_MIN_COORDINATOR_PORT = 20000
_COORDINATOR_PORT_COUNT = 10000
_SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM
_REQUEUE_WAIT_SECONDS = 60
_MAX_TIMEOUT_COUNT = 100


class SlurmJob:
    """A submitit callable that runs a command once on each node of the job.

    Attributes:
      command: Argument vector of the ssl-da process.
    """

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self._child_pid: int | None = None

    def __call__(self) -> None:
        """Runs the command on this node and waits for it.

        Raises:
          subprocess.CalledProcessError: If the exit status is not 0.
        """
        import submitit

        job = submitit.JobEnvironment()
        environment = dict(os.environ)
        if job.num_tasks > 1:
            port_offset = zlib.crc32(job.job_id.encode()) % _COORDINATOR_PORT_COUNT
            port = _MIN_COORDINATOR_PORT + port_offset
            environment |= {
                "JAX_COORDINATOR_ADDRESS": f"{job.hostnames[0]}:{port}",
                "JAX_NUM_PROCESSES": str(job.num_tasks),
                "JAX_PROCESS_ID": str(job.global_rank),
            }
        # Slurm sends its warning signal, SIGUSR2, to every process of the job. The default action
        # would terminate the child process before it writes a checkpoint.
        process = subprocess.Popen(
            self.command,
            env=environment,
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )
        self._child_pid = process.pid
        exit_status = process.wait()
        if exit_status == _SIGTERM_EXIT_STATUS and job.global_rank != 0:
            # If this task failed first, Slurm could end the job before rank 0 requeues it.
            time.sleep(_REQUEUE_WAIT_SECONDS)
        if exit_status != 0:
            raise subprocess.CalledProcessError(exit_status, self.command)

    def checkpoint(self) -> Any:
        """Sends SIGTERM to the child process and waits until it has saved and exited.

        submitit calls this method on rank 0, from its signal handler, before it requeues the job.

        Returns:
          The `submitit.helpers.DelayedSubmission` that runs the same command again.
        """
        import submitit

        if self._child_pid is not None:
            # The signal handler interrupts `Popen.wait`, which is not reentrant.
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._child_pid, signal.SIGTERM)
                os.waitpid(self._child_pid, 0)
        return submitit.helpers.DelayedSubmission(SlurmJob(self.command))


def _create_parser() -> argparse.ArgumentParser:
    parser = common.create_parser(__doc__)
    parser.add_argument(
        "--nodes", type=common.parse_positive_int, default=1, help="number of nodes per job"
    )
    parser.add_argument(
        "--array", type=common.parse_positive_int, help="number of jobs to shard a sweep into"
    )
    parser.add_argument("--gpus", type=int, default=1, help="GPUs per node; default: %(default)s")
    parser.add_argument(
        "--cpus",
        type=common.parse_positive_int,
        default=8,
        help="CPUs per node; default: %(default)s",
    )
    parser.add_argument("--memory", help="memory per node, such as 64G")
    parser.add_argument(
        "--minutes",
        type=common.parse_positive_int,
        default=240,
        help="time limit, at which the job is requeued; default: %(default)s",
    )
    parser.add_argument(
        "--warning-seconds",
        type=common.parse_positive_int,
        default=300,
        help="how long before the time limit to write a checkpoint; default: %(default)s",
    )
    parser.add_argument("--partition", help="Slurm partition")
    parser.add_argument("--account", help="Slurm account")
    parser.add_argument("--logs", default="runs/slurm", help="log directory; default: %(default)s")
    return parser


def _build_executor_parameters(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the parameters for `SlurmExecutor.update_parameters`, omitting unset ones."""
    parameters = {
        "job_name": "ssl-da",
        "nodes": args.nodes,
        "ntasks_per_node": 1,
        "gpus_per_node": args.gpus or None,
        "cpus_per_task": args.cpus,
        "mem": args.memory,
        "time": args.minutes,
        "signal_delay_s": args.warning_seconds,
        "partition": args.partition,
        "account": args.account,
    }
    return {name: value for name, value in parameters.items() if value is not None}


def main() -> None:
    """Submits the jobs, and prints the ID and the stderr path of each."""
    parser = _create_parser()
    args, cli_arguments = common.parse_launch_arguments(parser)
    subcommand = cli_arguments[0]
    if args.array and subcommand != "sweep":
        parser.error(f"--array requires the subcommand 'sweep'; got {subcommand!r}")
    if args.array:
        commands = common.build_shard_commands(cli_arguments, args.array)
    else:
        commands = [common.build_cli_command(cli_arguments)]
    parameters = _build_executor_parameters(args)
    if args.dry_run:
        print(f"# {len(commands)} job(s), each with {parameters}, logging to {args.logs!r}")
        for command in commands:
            print(shlex.join(command))
        return
    try:
        import submitit
    except ImportError:
        parser.error("submitit is not installed; run `pip install '.[slurm]'`")
    try:
        executor = submitit.SlurmExecutor(args.logs, max_num_timeout=_MAX_TIMEOUT_COUNT)
        executor.update_parameters(**parameters, additional_parameters={"requeue": True})
        jobs = executor.submit_array([SlurmJob(command) for command in commands])
    except RuntimeError as error:
        parser.exit(1, f"Slurm job submission failed: {error}\n")
    for job in jobs:
        print(job.job_id, job.paths.stderr)


if __name__ == "__main__":
    main()

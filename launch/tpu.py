"""Runs `train` or `sweep` on every worker of a Cloud TPU VM or pod, through gcloud.

    python -m launch.tpu NAME --zone Z --create v5litepod-16 --version v2-alpha-tpuv5-lite -- \\
        train --workdir gs://bucket/run --config pacs_da --config.data.root=gs://bucket/data ...

The script first installs this clone on the workers. After a pre-emption, delete the TPU and rerun
the same command. The script never deletes a TPU.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from launch import common

_REPOSITORY_ROOT = Path(__file__).parents[1]
_REMOTE_PYTHON = "ssl-da-env/bin/python"
# The Python of a TPU image may be too old, so uv installs the required version.
_REMOTE_INSTALL_COMMAND = (
    "python3 -m pip install --user --quiet uv"
    " && python3 -m uv venv --allow-existing --python 3.14 ssl-da-env"
    f" && python3 -m uv pip install --python {_REMOTE_PYTHON} --reinstall-package ssl-da"
    ' "$(ls -t ssl_da-*.whl | head -1)[tpu,gcs]"'
)


def _run_command(command: list[str], *, dry_run: bool) -> None:
    """Prints `command` and, unless `dry_run`, runs it and exits if it fails."""
    print(shlex.join(command), flush=True)
    if dry_run:
        return
    exit_status = subprocess.run(command).returncode
    if exit_status != 0:
        sys.exit(exit_status)


def _run_gcloud(args: argparse.Namespace, gcloud_arguments: list[str]) -> None:
    """Runs a `gcloud compute tpus tpu-vm` subcommand in the zone and project of `args`."""
    command = ["gcloud", "compute", "tpus", "tpu-vm", *gcloud_arguments, f"--zone={args.zone}"]
    if args.project:
        command.append(f"--project={args.project}")
    _run_command(command, dry_run=args.dry_run)


def _run_on_all_workers(args: argparse.Namespace, shell_command: str) -> None:
    _run_gcloud(args, ["ssh", args.name, "--worker=all", f"--command={shell_command}"])


def _create_tpu(args: argparse.Namespace) -> None:
    flags = [f"--accelerator-type={args.create}", f"--version={args.version}"]
    if args.spot:
        flags.append("--spot")
    _run_gcloud(args, ["create", args.name, *flags])


def _install_package(args: argparse.Namespace) -> None:
    """Builds a wheel of this clone and installs it on every worker."""
    with tempfile.TemporaryDirectory() as wheel_directory:
        pip_arguments = ["--no-deps", f"--wheel-dir={wheel_directory}", str(_REPOSITORY_ROOT)]
        _run_command([sys.executable, "-m", "pip", "wheel", *pip_arguments], dry_run=args.dry_run)
        # A dry run builds no wheel.
        placeholder_path = Path(wheel_directory, "ssl_da-VERSION.whl")
        wheel_path = next(Path(wheel_directory).glob("*.whl"), placeholder_path)
        _run_gcloud(args, ["scp", str(wheel_path), f"{args.name}:", "--worker=all"])
    _run_on_all_workers(args, _REMOTE_INSTALL_COMMAND)


def main() -> None:
    """Creates the TPU if requested, installs ssl-da, and runs the command on every worker."""
    parser = common.create_parser(__doc__)
    parser.add_argument("name", help="name of the TPU")
    parser.add_argument("--zone", required=True, help="Google Cloud zone")
    parser.add_argument("--project", help="Google Cloud project")
    parser.add_argument("--create", metavar="ACCELERATOR_TYPE", help="create the TPU first")
    parser.add_argument("--version", help="TPU software version; required with --create")
    parser.add_argument("--spot", action="store_true", help="create a Spot VM")
    parser.add_argument(
        "--no-install", action="store_true", help="use the ssl-da already installed on the workers"
    )
    args, cli_arguments = common.parse_launch_arguments(parser)
    if args.create and not args.version:
        parser.error(
            f"--create={args.create} requires --version; "
            "list the values with `gcloud compute tpus tpu-vm versions list`"
        )
    if args.create:
        _create_tpu(args)
    if not args.no_install:
        _install_package(args)
    command = common.build_cli_command(cli_arguments, python=_REMOTE_PYTHON)
    _run_on_all_workers(args, f"SSL_DA_DETECT_CLUSTER=1 {shlex.join(command)}")


if __name__ == "__main__":
    try:
        main()
    except FileNotFoundError as error:
        sys.exit(f"The executable {error.filename} was not found. Install it or add it to PATH.")

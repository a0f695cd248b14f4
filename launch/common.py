"""Argument parsing and command construction for the launch scripts."""

import argparse
import sys
from collections.abc import Sequence

_SUBCOMMANDS = ("train", "sweep")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Creates an argument parser that has the `--dry-run` flag and an unwrapped `description`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the commands without running them"
    )
    return parser


def parse_launch_arguments(
    parser: argparse.ArgumentParser,
) -> tuple[argparse.Namespace, list[str]]:
    """Splits `sys.argv` at `--` into the script's options and the arguments for ssl-da.

    Args:
      parser: Parser for the options before `--`.

    Returns:
      The parsed options, and the arguments after `--`, starting with the subcommand.

    Raises:
      SystemExit: If an option is invalid, or the subcommand is not `train` or `sweep`.
    """
    argv = sys.argv[1:]
    separator_index = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:separator_index])
    cli_arguments = argv[separator_index + 1 :]
    subcommand = cli_arguments[0] if cli_arguments else None
    if subcommand not in _SUBCOMMANDS:
        received = "no subcommand" if subcommand is None else repr(subcommand)
        parser.error(
            "the arguments must end with `-- train ...` or `-- sweep ...`, which are passed to "
            f"ssl-da; got {received}"
        )
    return args, cli_arguments


def parse_positive_int(text: str) -> int:
    """Parses an argparse value as an integer of at least 1."""
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {value}")
    return value


def build_cli_command(cli_arguments: Sequence[str], python: str = sys.executable) -> list[str]:
    """Builds the command that runs ssl-da.

    Args:
      cli_arguments: The subcommand and its arguments.
      python: Path of the interpreter in which ssl-da is installed.

    Returns:
      The argument vector of the process.
    """
    return [python, "-m", "ssl_da", *cli_arguments]


def build_shard_commands(sweep_arguments: Sequence[str], shard_count: int) -> list[list[str]]:
    """Builds commands that each run one shard of a sweep.

    Args:
      sweep_arguments: The `sweep` subcommand and its arguments.
      shard_count: Number of shards.

    Returns:
      `shard_count` argument vectors, each ending with its `--part` flag.
    """
    return [
        build_cli_command([*sweep_arguments, f"--part={index}/{shard_count}"])
        for index in range(1, shard_count + 1)
    ]

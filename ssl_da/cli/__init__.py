"""The command-line interface.

Commands import JAX, TensorFlow and Matplotlib lazily, so that `--help` starts quickly.
"""

import argparse
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import ssl_da
from ssl_da.cli import check, experiments, predict, train
from ssl_da.errors import UserError

_OVERRIDE_PREFIX = "--config."
_COMMANDS_WITH_OVERRIDES = ("train", "sweep", "fetch")
_EXIT_CODE_INTERRUPTED = 130


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ssl-da", description=ssl_da.__doc__)
    parser.suggest_on_error = True
    parser.add_argument("--version", action="version", version=ssl_da.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (check, train, predict, experiments):
        module.add_commands(subparsers)
    return parser


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Extracts `--config.a.b=value` and `--config.a.b value`, which argparse cannot declare."""
    other_arguments, overrides = [], {}
    arguments = iter(argv)
    for argument in arguments:
        if argument.startswith(_OVERRIDE_PREFIX) and argv[0] in _COMMANDS_WITH_OVERRIDES:
            key, separator, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
            overrides[key] = value if separator else next(arguments, "")
        else:
            other_arguments.append(argument)
    return other_arguments, overrides


def _is_critical(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.CRITICAL


def _handle_unraisable_exception(hook_args: Any) -> None:
    if str(hook_args.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(hook_args)


def _configure_logging() -> None:
    """Sends the package's logs to stderr, and suppresses redundant output from libraries."""
    logger = logging.getLogger("ssl_da")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    # The decoder enforces a pixel limit that is above Pillow's warning threshold.
    warnings.filterwarnings("ignore", ".*decompression bomb")
    # A failed checkpoint write raises an exception, which `main` reports. Orbax, its asyncio tasks
    # and TensorStore would also print tracebacks for the same failure.
    for logger_name in ("absl", "asyncio"):
        logging.getLogger(logger_name).addFilter(_is_critical)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _handle_unraisable_exception


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one `ssl-da` command.

    Args:
      argv: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Returns:
      The exit code: 0 on success, 1 after a `UserError` or `OSError`, and 130 after Ctrl-C.
    """
    arguments, overrides = _split_overrides(sys.argv[1:] if argv is None else argv)
    try:
        args = _create_parser().parse_args(arguments, argparse.Namespace(overrides=overrides))
        _configure_logging()
        args.handler(args)
    except (UserError, OSError) as error:
        print(f"ssl-da: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ssl-da: interrupted", file=sys.stderr)
        return _EXIT_CODE_INTERRUPTED
    return 0

"""Argument parsing that several commands share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ssl_da.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
"""The return type of `ArgumentParser.add_subparsers`."""


class _StoreOnceAction(argparse.Action):
    """Replaces argparse's default action, which silently keeps the last of several values."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        explicit_values = vars(namespace).setdefault("_explicit_values", {})
        first_values = explicit_values.setdefault(self.dest, values)
        if first_values != values:
            hint = (
                " Pass further domains to adapt to with --unlabelled."
                if self.dest == "target"
                else ""
            )
            raise UserError(
                f"{option_string} must be given once; got {first_values!r} and {values!r}.{hint}"
            )
        setattr(namespace, self.dest, values)


def add_command(
    subparsers: Subparsers, name: str, handler: Callable[[argparse.Namespace], None], summary: str
) -> argparse.ArgumentParser:
    """Registers a subcommand.

    Args:
      subparsers: The subcommands of the top-level parser.
      name: The command name.
      handler: Runs the command, given the parsed arguments.
      summary: A one-line description for `--help`.

    Returns:
      The parser of the new command.
    """
    parser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.register("action", None, _StoreOnceAction)
    parser.set_defaults(handler=handler)
    return parser


def add_config_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--config` to `parser`. As with `--config.KEY`, a later value overrides an earlier."""
    parser.add_argument(
        "--config", action="store", default="default", help="NAME[:VARIANT] or FILE.py[:VARIANT]"
    )


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `apply_data_options` reads to `parser`."""
    parser.epilog = (
        "DIR is a directory, a list file, an .npz file or tfds:NAME[:SPLIT]. "
        "--config.KEY=VALUE overrides a config key, as in --config.train.epochs=5."
    )
    parser.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="DIR",
        help="labelled source images; may be repeated",
    )
    parser.add_argument("--target", metavar="DIR", help="images of the target domain")
    parser.add_argument(
        "--unlabelled",
        action="append",
        default=[],
        metavar="DIR",
        help="additional unlabelled training images; may be repeated",
    )
    parser.add_argument(
        "--check-set",
        metavar="DIR",
        help="a few labelled target images, for checkpoint selection and calibration",
    )
    add_skip_unreadable_option(parser)


def add_skip_unreadable_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--skip-unreadable` to `parser`."""
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="report and skip unreadable images"
    )


def apply_data_options(args: argparse.Namespace, config: "ConfigDict") -> None:
    """Copies the data options into `config.data`.

    Args:
      args: Parsed arguments, including the options of `add_data_options`.
      config: Modified in place. `--source` or `--target` replaces its benchmark.
    """
    data_config = config.data
    if args.source or args.target:
        if data_config.benchmark:
            data_config.update(benchmark="", sources=(), target="")
        data_config.sources = tuple(args.source) or data_config.sources
        data_config.target = args.target or data_config.target
    data_config.unlabelled = tuple(args.unlabelled) or data_config.unlabelled
    data_config.check_set = args.check_set or data_config.check_set
    data_config.skip_unreadable |= args.skip_unreadable

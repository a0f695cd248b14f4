"""Parses the options that follow a table's path, as in `metadata.csv::label=y::where=split=0`."""

import dataclasses
import os
import re
import shlex
from collections.abc import Iterable

from ssl_da.errors import UserError, create_unknown_name_error, format_list

_OPTION_NAMES = ("path", "label", "images", "where", "rows", "sheet", "encoding")
_ROW_SELECTIONS = ("all", "labelled", "unlabelled")
_OPTION_START_PATTERN = re.compile(r"::(?=\w+=)")


def _split_spec(spec: str) -> list[str]:
    # os.path.exists never raises on invalid names, unlike pathlib.
    return [spec] if os.path.exists(spec) else _OPTION_START_PATTERN.split(spec)  # noqa: PTH110


def get_spec_path(spec: str | os.PathLike[str]) -> str:
    """Returns the file or directory that a domain's spec names, without its options."""
    return _split_spec(os.fspath(spec))[0]


@dataclasses.dataclass(frozen=True)
class TableSpec:
    """A table and the options for reading it. An option that is None is detected.

    Attributes:
      text: The spec as the user wrote it.
      path_column: The column of the images, or a template such as "{patient}/{id}.png".
      label_column: The column of the labels, a template, or "" to read no labels.
      image_directory: The base of relative paths.
      sheet: The sheet of a workbook.
      encoding: The encoding of a text file.
      rows: "all", "labelled" or "unlabelled".
      filters: The accepted values by column. A row is selected if every column has one of them.
    """

    text: str
    path_column: str | None = None
    label_column: str | None = None
    image_directory: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    rows: str = "all"
    filters: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def has_options(self) -> bool:
        """Whether any option follows the path."""
        return get_spec_path(self.text) != self.text

    def check_no_options(self) -> None:
        """Raises `UserError` if there are options, for a path that is not a table."""
        if self.has_options:
            raise UserError(f"Options must follow the path of a table; got '{self.text}'.")

    def format_with_option(self, name: str, value: object) -> str:
        """Returns the spec with one more option, quoted for a shell."""
        return shlex.quote(f"{self.text}::{name}={value}")

    def format_choices(self, name: str, values: Iterable[object]) -> str:
        """Returns a list of specs, one for each of the first `values` of an option."""
        return format_list((self.format_with_option(name, value) for value in values), limit=6)


def parse_spec(spec: str) -> TableSpec:
    """Parses the options of a table.

    Args:
      spec: A path, followed by any number of `::NAME=VALUE`.

    Returns:
      The parsed spec.

    Raises:
      UserError: If an option is unknown, malformed or, except for `where`, repeated.
    """
    options: dict[str, str] = {}
    filters: dict[str, list[str]] = {}
    for option in _split_spec(spec)[1:]:
        name, _, value = option.partition("=")
        if name not in _OPTION_NAMES:
            raise create_unknown_name_error("table option", name, _OPTION_NAMES)
        if name in options:
            raise UserError(f"The option '{name}' must occur at most once; got '{spec}'.")
        if name == "where":
            column, separator, accepted_value = value.partition("=")
            if not separator:
                raise UserError(f"The option 'where' must be where=COLUMN=VALUE; got '{option}'.")
            filters.setdefault(column, []).append(accepted_value)
        else:
            options[name] = value
    rows = options.get("rows", "all")
    if rows not in _ROW_SELECTIONS:
        raise create_unknown_name_error("row selection", rows, _ROW_SELECTIONS)
    return TableSpec(
        text=spec,
        path_column=options.get("path"),
        label_column=options.get("label"),
        image_directory=options.get("images"),
        sheet=options.get("sheet"),
        encoding=options.get("encoding"),
        rows=rows,
        filters=filters,
    )

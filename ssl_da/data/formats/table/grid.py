"""`Table`, the common representation of every table format, and the detection of its header."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ssl_da.data.domain import SpooledImage
from ssl_da.data.formats.directory import IMAGE_SUFFIXES
from ssl_da.data.formats.table_spec import TableSpec
from ssl_da.errors import UserError
from ssl_da.utils.files import as_path, is_remote

MAX_COLUMN_COUNT = 20_000
HEADER_SEARCH_ROW_COUNT = 50
PATH_COLUMN_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "filename", "imagefilename"),
    *("imgfilename", "imagefile", "file", "fname", "image", "images", "img", "photo", "picture"),
    *("imagename", "imgname", "imageurl", "imageid", "imgid", "imageindex", "idcode", "id"),
)
"""The usual results of `normalize_column_name` for a column of images, most specific first."""
IMAGE_SUFFIX_PATTERN = re.compile(
    f'(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))})(?![^\\s,;|"])', re.IGNORECASE
)
_FOOTER_PATTERN = re.compile(r"(grand )?totals?:?|```", re.IGNORECASE)

type NumberedRow = tuple[int, list[str]]
"""The number of a line or row in its file, from 1, and its stripped cells."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Rows of text cells.

    Attributes:
      names: The header's cells; empty if there is no header.
      rows: The data rows. Trailing empty cells may be absent.
      embedded_images: The images that the file contains, keyed by their placeholder cells.
    """

    names: list[str]
    rows: list[NumberedRow]
    embedded_images: dict[str, SpooledImage] = dataclasses.field(default_factory=dict)

    def get_column(self, index: int) -> list[str]:
        """Returns the cells of a column."""
        return [cells[index] if index < len(cells) else "" for _, cells in self.rows]

    def get_column_name(self, index: int) -> str:
        """Returns the name of a column, or else its number, from 1."""
        is_named = index < len(self.names) and self.names.count(self.names[index]) == 1
        return (is_named and self.names[index]) or str(index + 1)


def normalize_column_name(name: str) -> str:
    """Returns the lower-case letters and digits of a name's last dotted component."""
    return re.sub(r"[\W_]", "", name.rstrip(".").rpartition(".")[2].casefold())


def is_file(directory: Path, path: str) -> bool:
    """Returns whether `path`, which may be any text, names a file relative to `directory`."""
    full_path = str(directory / path.replace("\\", "/"))
    if is_remote(full_path):
        return as_path(full_path).is_file()
    return os.path.isfile(full_path)  # noqa: PTH113 (unlike pathlib, never raises)


def has_image_suffix(cell: str) -> bool:
    """Returns whether `cell` ends with one of `IMAGE_SUFFIXES`."""
    return cell.lower().endswith(IMAGE_SUFFIXES)


def is_header(cells: Sequence[str], spec: TableSpec) -> bool:
    """Returns whether one of `cells` is the name of a column of images."""
    names = [name for name in re.split("[{}]", spec.path_column or "") if not name.isdecimal()]
    return any(
        cell in names or normalize_column_name(cell) in PATH_COLUMN_NAMES for cell in cells if cell
    )


def check_column_count(column_count: int, path: Path) -> None:
    """Raises `UserError` if a table has more than `MAX_COLUMN_COUNT` columns."""
    if column_count > MAX_COLUMN_COUNT:
        raise UserError(
            f"'{path}' must have at most {MAX_COLUMN_COUNT:,} columns; got {column_count:,}."
        )


def _count_cells(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _find_header_above_ids(rows: list[list[str]], spec: TableSpec) -> tuple[list[str], int]:
    """Implements `_find_header` for a table in which no path marks the first data row."""
    min_cell_count = min(max(map(_count_cells, rows)), 2)
    wide_rows = [row for row in enumerate(rows) if _count_cells(row[1]) >= min_cell_count]
    for index, cells in wide_rows:
        if is_header(cells, spec):
            return cells, index + 1
    index, cells = wide_rows[0]
    has_only_names = len(cells) > 2 and not any(cell[:1].isdigit() for cell in cells)
    is_numbered = (spec.path_column or "").isdecimal()
    return (cells, index + 1) if has_only_names and not is_numbered else ([], 0)


def _find_header(rows: list[NumberedRow], path: Path, spec: TableSpec) -> tuple[list[str], int]:
    """Returns the header, which is empty if there is none, and the index of the first data row."""
    first_rows = [cells for _, cells in rows[:HEADER_SEARCH_ROW_COUNT]]
    path_row_indices = (
        index
        for index, cells in enumerate(first_rows)
        if any(map(has_image_suffix, cells)) or is_file(path.parent, cells[0])
    )
    start = next(path_row_indices, None)
    if not rows or start == 0:
        return [], 0
    if start is None:
        return _find_header_above_ids(first_rows, spec)
    *_, index = max(
        (is_header(cells, spec) * min(_count_cells(cells), 2), _count_cells(cells), index)
        for index, cells in enumerate(first_rows[:start])
    )
    header = first_rows[index]
    is_title = _count_cells(header) == 1 < _count_cells(first_rows[start])
    if is_title and normalize_column_name(header[0]) != "path":
        return [], start
    return header, index + 1


def create_table(rows: list[NumberedRow], path: Path, spec: TableSpec) -> Table:
    """Separates the header of a sheet or text file from its data.

    Args:
      rows: All rows, including empty rows, titles, totals and repetitions of the header.
      path: The file.
      spec: The table's options.

    Returns:
      The table, with data rows only.

    Raises:
      UserError: If there are too many columns.
    """
    rows = [row for row in rows if any(row[1])]
    while rows and _FOOTER_PATTERN.fullmatch(next(filter(None, rows[-1][1]))):
        if any(map(has_image_suffix, rows[-1][1])):
            break
        rows.pop()
    check_column_count(max((len(cells) for _, cells in rows), default=0), path)
    header, start = _find_header(rows, path, spec)
    return Table(names=header, rows=[row for row in rows[start:] if row[1] != header])

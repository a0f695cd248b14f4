"""Selects a table's rows, and finds its columns of images and labels."""

import dataclasses
import re
from collections.abc import Iterable

from ssl_da.data.classes import normalize_class_name
from ssl_da.data.formats.table import grid
from ssl_da.data.formats.table.grid import PATH_COLUMN_NAMES, Table, normalize_column_name
from ssl_da.data.formats.table.text import SPLIT_NAMES
from ssl_da.data.formats.table_spec import TableSpec
from ssl_da.errors import UserError, create_unknown_name_error, format_list
from ssl_da.utils.escaping import unescape_spreadsheet_cell

_LABEL_NAME_PATTERN = re.compile(
    r"(true|gt|image|img|fine|coarse)?"
    r"(labels?|class(es)?|classlabel|category|target|y|choices?|groundtruth|species|breed"
    r"|diagnosis|dx)(names?|ids?|idx|index)?"
)
_PLACEHOLDER_PATTERN = re.compile(r"\{([^{}]+)\}")
_INTEGER_PATTERN = re.compile(r"(-?\d+)(\.0+)?")
_MULTIPLE_VALUES_PATTERN = re.compile(r"""[\[{]["']""")
_MISSING_NUMBERS = ("nan", "na", "n/a", "#n/a", "null", "none")
# As R, pandas, Excel and SQL write them. "none" may be a class.
_MISSING_NAMES = {"NA", "<NA>", "NaN", "nan", "N/A", "#N/A", "NULL"}
_UNLABELLED_COLUMN_NAMES = ("unlabeled", "unlabelled")
_BINARY_VALUES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_MAX_CELL_LENGTH = 4096
_MAX_LABEL_CANDIDATES = 8
_SAMPLED_ROW_COUNT = 100


def _list_nonempty_columns(table: Table) -> list[int]:
    return sorted({index for _, cells in table.rows for index, cell in enumerate(cells) if cell})


def _get_column_key(table: Table, index: int) -> str:
    return normalize_column_name(table.names[index]) if index < len(table.names) else ""


def _find_column(table: Table, name: str) -> int:
    """Returns the index of the column with a name or a number."""
    if name in table.names:
        return table.names.index(name)
    width = max([len(table.names), *(len(cells) for _, cells in table.rows)])
    index_by_name = {str(index + 1): index for index in range(width)}
    index_by_name |= {known.casefold(): index for index, known in enumerate(table.names) if known}
    if name.casefold() not in index_by_name:
        raise create_unknown_name_error("column", name, map(table.get_column_name, range(width)))
    return index_by_name[name.casefold()]


def _evaluate_option(table: Table, value: str) -> list[str]:
    """Returns the column that `value` names, or its template applied to each row."""
    parts = _PLACEHOLDER_PATTERN.split(value)
    if len(parts) == 1 or value in table.names:
        return table.get_column(_find_column(table, value))
    columns = [
        table.get_column(_find_column(table, part)) if index % 2 else [part] * len(table.rows)
        for index, part in enumerate(parts)
    ]
    return ["".join(row) if any(row[1::2]) else "" for row in zip(*columns, strict=True)]


def _check_cell_lengths(table: Table, cells: list[str], role: str, spec: TableSpec) -> None:
    for (number, _), cell in zip(table.rows, cells, strict=True):
        if len(cell) > _MAX_CELL_LENGTH:
            raise UserError(
                f"The {role} in row {number} of '{spec.text}' must have at most "
                f"{_MAX_CELL_LENGTH:,} characters; got {len(cell):,}."
            )


def filter_rows(table: Table, spec: TableSpec) -> Table:
    """Applies the `where` options.

    Args:
      table: The table.
      spec: Its options.

    Returns:
      The table with the selected rows.

    Raises:
      UserError: If a column or a value does not occur in the table.
    """
    is_selected = [True] * len(table.rows)
    for name, values in spec.filters.items():
        cells = table.get_column(_find_column(table, name))
        key_by_cell = {cell: normalize_class_name(cell) for cell in dict.fromkeys(cells)}
        keys = set(map(normalize_class_name, values))
        if missing_keys := keys.difference(key_by_cell.values()):
            raise UserError(
                f"where={name} must have a value of that column ({format_list(key_by_cell)}); "
                f"got '{min(missing_keys)}' in '{spec.text}'."
            )
        is_selected = [
            selected and key_by_cell[cell] in keys
            for selected, cell in zip(is_selected, cells, strict=True)
        ]
    rows = [row for row, selected in zip(table.rows, is_selected, strict=True) if selected]
    return dataclasses.replace(table, rows=rows)


def _detect_path_column(table: Table, spec: TableSpec) -> int:
    step = len(table.rows) // _SAMPLED_ROW_COUNT + 1
    sample = dataclasses.replace(table, rows=table.rows[::step])
    columns = {index: sample.get_column(index) for index in _list_nonempty_columns(sample)}
    keys = {index: _get_column_key(table, index) for index in columns}
    named_indices = [index for name in PATH_COLUMN_NAMES for index in keys if keys[index] == name]
    embedded_image_indices = [
        i for i, cells in columns.items() if table.embedded_images.keys() & set(cells)
    ]
    image_suffix_indices = [
        i for i, cells in columns.items() if any(map(grid.has_image_suffix, cells))
    ]
    if embedded_image_indices:
        candidates = [
            i for i in embedded_image_indices if table.names[i] == "image.bytes"
        ] or embedded_image_indices
    elif named_indices and keys[named_indices[0]] == "path":
        candidates = [index for index in named_indices if keys[index] == "path"]
    elif image_suffix_indices:
        candidates = [
            index for index in named_indices if index in image_suffix_indices
        ] or image_suffix_indices
        file_names = {
            tuple(cell.replace("\\", "/").rpartition("/")[2] for cell in columns[index])
            for index in candidates
        }
        if len(file_names) == 1:  # The same files, with and without their directories.
            candidates = [max(candidates, key=lambda index: sum(map(len, columns[index])))]
    elif table.names:
        candidates = named_indices[:1] or list(columns)
    else:
        candidates = list(columns)[:1]
    if len(candidates) != 1:
        choices = spec.format_choices("path", map(table.get_column_name, candidates))
        raise UserError(
            f"Cannot determine which column of '{spec.text}' has the images. Build their paths "
            f"with a template such as path={{site}}/{{id}}.png, or name a column. Pass one of: "
            f"{choices}"
        )
    return candidates[0]


def read_paths(table: Table, spec: TableSpec) -> tuple[list[str], set[int]]:
    """Reads the column of images.

    Args:
      table: A table with at least one non-empty cell.
      spec: Its options.

    Returns:
      The cells, and the indices of the columns that they come from.

    Raises:
      UserError: If the column is unknown or ambiguous, or a cell is too long.
    """
    if spec.path_column:
        cells = _evaluate_option(table, spec.path_column)
        is_template = _PLACEHOLDER_PATTERN.search(spec.path_column)
        indices = set() if is_template else {_find_column(table, spec.path_column)}
    else:
        index = _detect_path_column(table, spec)
        cells, indices = table.get_column(index), {index}
    _check_cell_lengths(table, cells, "path", spec)
    if _is_numeric(cells):  # pandas writes a column of integers with missing values as floats.
        cells = [cell.partition(".")[0] for cell in cells]
    return cells, indices


def _is_numeric(cells: Iterable[str]) -> bool:
    return all(
        not cell or cell.lower() in _MISSING_NUMBERS or _INTEGER_PATTERN.fullmatch(cell)
        for cell in cells
    )


def _is_one_to_one(first_column: list[str], second_column: list[str]) -> bool:
    pair_count = len(set(zip(first_column, second_column, strict=True)))
    return pair_count == len(set(first_column)) == len(set(second_column))


def _choose_label_column(table: Table, candidates: list[int], spec: TableSpec) -> list[str]:
    """Returns one of several equivalent columns, preferably with names instead of numbers."""
    columns = [table.get_column(index) for index in candidates[:_MAX_LABEL_CANDIDATES]]
    are_equivalent = all(_is_one_to_one(columns[0], column) for column in columns[1:])
    names = [column for column in columns if not _is_numeric(set(column))]
    if not are_equivalent or len(columns) < len(candidates) or (len(names) > 1 and not table.names):
        column_names = [table.get_column_name(index) for index in candidates[:_SAMPLED_ROW_COUNT]]
        raise UserError(
            f"The labels of '{spec.text}' may be in column {format_list(column_names)}. Pass one "
            f"of: {spec.format_choices('label', column_names)}; or for no labels: "
            f"{spec.format_with_option('label', '')}"
        )
    return (names or columns)[0]


def _read_one_hot_labels(table: Table, indices: list[int]) -> list[str] | None:
    """Returns the name of the binary column that is set in each row, if at most one is."""
    binary_indices = set(indices)
    for _, cells in table.rows:
        binary_indices -= {
            index for index, cell in enumerate(cells) if cell and cell.lower() not in _BINARY_VALUES
        }
    if len(binary_indices) < 2:
        return None
    labels = []
    for _, cells in table.rows:
        names = [
            table.names[index]
            for index, cell in enumerate(cells)
            if index in binary_indices and _BINARY_VALUES.get(cell.lower())
        ]
        # Beside other columns, binary columns that are sometimes all 0 may be unrelated flags.
        if len(names) > 1 or (not names and len(binary_indices) < len(indices)):
            return None
        labels.append(
            names[0] if names and names[0].lower() not in _UNLABELLED_COLUMN_NAMES else ""
        )
    return labels


def _check_unquoted_delimiters(table: Table, index: int, spec: TableSpec) -> None:
    """Rejects cells beyond the header that may be the rest of a label in the last column."""
    if index != len(table.names) - 1:
        return
    for number, cells in table.rows:
        if any(cells[index + 1 :]):
            raise UserError(
                f"Row {number} of '{spec.text}' must have the header's {index + 1} cells; got "
                f"{len(cells)}. Quote a label that contains the delimiter, or ignore the extra "
                f"cells: {spec.format_with_option('label', table.get_column_name(index))}"
            )


def _detect_labels(table: Table, path_indices: set[int], spec: TableSpec) -> list[str] | str:
    """Returns the cells of the labels, or else a message that says how to name their column."""
    indices = [index for index in _list_nonempty_columns(table) if index not in path_indices]
    if not table.names:
        non_split_indices = {
            index
            for _, cells in table.rows
            for index, cell in enumerate(cells)
            if cell and cell.lower() not in SPLIT_NAMES
        }
        candidates = [index for index in indices if index in non_split_indices]
        if len(indices) == 1:  # "train" may be a class.
            candidates = indices
        return _choose_label_column(table, candidates, spec) if candidates else ""
    keys = {index: _get_column_key(table, index) for index in range(len(table.names))}
    candidates = [index for index, key in keys.items() if key == "label"] or [
        index for index in indices if _LABEL_NAME_PATTERN.fullmatch(keys.get(index, ""))
    ]
    if any(keys.get(index) == "x" for index in indices):  # "x" and "y" are coordinates.
        candidates = [index for index in candidates if keys[index] != "y"]
    if candidates:
        _check_unquoted_delimiters(table, candidates[0], spec)
        return _choose_label_column(table, candidates, spec)
    if one_hot_labels := _read_one_hot_labels(table, [i for i in indices if keys.get(i)]):
        return one_hot_labels
    if not indices:
        return ""
    choices = spec.format_choices("label", map(table.get_column_name, indices))
    return (
        f"'{spec.text}' has neither a column named like 'label' nor one-hot columns with one class "
        f"in each row. To read labels, pass one of: {choices}"
    )


def _parse_labels(cells: list[str]) -> list[str | None]:
    """Converts missing values to None, and undoes the formatting of spreadsheets and pandas."""
    label_by_cell = {cell: unescape_spreadsheet_cell(cell) or None for cell in set(cells)}
    if _is_numeric(label_by_cell):
        matches = {cell: _INTEGER_PATTERN.fullmatch(cell) for cell in label_by_cell}
        label_by_cell = {cell: match[1] if match else None for cell, match in matches.items()}
    elif not any(re.fullmatch("[A-Z]{2}", cell) for cell in label_by_cell.keys() - {"NA"}):
        # Among other two-letter codes, "NA" is a class.
        label_by_cell |= dict.fromkeys(label_by_cell.keys() & _MISSING_NAMES)
    if set(label_by_cell.values()) - {None} != {"-1", "1"}:  # A convention for two classes.
        label_by_cell = {
            cell: None if label == "-1" else label for cell, label in label_by_cell.items()
        }
    return [label_by_cell[cell] for cell in cells]


def read_labels(
    table: Table, path_indices: set[int], spec: TableSpec
) -> tuple[list[str | None], str]:
    """Reads the labels.

    Args:
      table: The table.
      path_indices: The indices of the columns that cannot be labels.
      spec: The table's options.

    Returns:
      Each row's label or None. Also, if the table has other columns but none is recognized as
      labels, a message that says how to name one; otherwise "".

    Raises:
      UserError: If the column is unknown or ambiguous, or a cell is not a single class.
    """
    cells: list[str] | str = ""
    if spec.label_column is None:
        cells = _detect_labels(table, path_indices, spec)
    elif spec.label_column:
        cells = _evaluate_option(table, spec.label_column)
    if isinstance(cells, str):
        return [None] * len(table.rows), cells
    _check_cell_lengths(table, cells, "label", spec)
    for (number, _), cell in zip(table.rows, cells, strict=True):
        if _MULTIPLE_VALUES_PATTERN.match(cell):
            raise UserError(
                f"The label in row {number} of '{spec.text}' must be one class; got {cell}. Keep "
                f"one, or read no labels: {spec.format_with_option('label', '')}"
            )
    return _parse_labels(cells), ""

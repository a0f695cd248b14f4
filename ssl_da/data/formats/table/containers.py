"""Loads a `Table` from text, JSON, a workbook or Parquet."""

import collections
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ssl_da.data.domain import SpooledImage
from ssl_da.data.formats.table import grid, text
from ssl_da.data.formats.table.grid import Table
from ssl_da.data.formats.table_spec import TableSpec
from ssl_da.errors import UserError, create_unknown_name_error

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIX = ".parquet"

_PARQUET_BATCH_SIZE = 256
_SHARD_NAME_PATTERN = re.compile(r"(?P<split>.+)-\d+-of-\d+.*")
# Label Studio exports these beside the annotations, with the same structure.
_IGNORED_FIELDS = ("predictions", "prediction", "drafts")


def _format_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def _flatten_value(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the scalars in nested dicts and lists, each with its dotted key path."""
    if isinstance(value, dict):
        for key, child in value.items():
            if key not in _IGNORED_FIELDS:
                yield from _flatten_value(child, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for child in value:
            yield from _flatten_value(child, name)
    else:
        yield name, value


class _TableBuilder:
    """Converts nested records to rows, and spools their binary values to a temporary file."""

    def __init__(self) -> None:
        self._column_indices: dict[str, int] = {}
        self._rows: list[grid.NumberedRow] = []
        self._images: dict[str, SpooledImage] = {}
        self._spool_file: Any = None

    def _spool_image(self, contents: bytes) -> str:
        # The file is deleted when no image references it any more.
        self._spool_file = self._spool_file or tempfile.TemporaryFile()  # noqa: SIM115
        cell = f"\0{len(self._images)}"
        self._images[cell] = SpooledImage(self._spool_file, self._spool_file.tell(), len(contents))
        self._spool_file.write(contents)
        return cell

    def add_record(self, record: Any, number: int, path: Path) -> None:
        values = collections.defaultdict[int, dict[str, None]](dict)
        for name, value in _flatten_value(record):
            cell = self._spool_image(value) if isinstance(value, bytes) else _format_cell(value)
            index = self._column_indices.setdefault(name, len(self._column_indices))
            if cell:
                values[index][cell] = None
        grid.check_column_count(len(self._column_indices), path)
        cells = [""] * (max(values, default=-1) + 1)
        for index, distinct_cells in values.items():
            first_cell, *other_cells = distinct_cells
            cells[index] = json.dumps(list(distinct_cells)) if other_cells else first_cell
        self._rows.append((number, cells))

    def build_table(self) -> Table:
        if self._spool_file:
            self._spool_file.flush()
        return Table(
            names=list(self._column_indices), rows=self._rows, embedded_images=self._images
        )


def _read_json(path: Path, spec: TableSpec) -> Table:
    """Reads an array of records, or a sequence of records as in JSON Lines."""
    contents = text.read_text(path, spec)
    builder, decoder = _TableBuilder(), json.JSONDecoder()
    value_start_pattern = re.compile(r"\S")
    position = record_count = 0
    try:
        while match := value_start_pattern.search(contents, position):
            value, position = decoder.raw_decode(contents, match.start())
            for record in value if isinstance(value, list) else [value]:
                record_count += 1
                builder.add_record(record, record_count, path)
    except (ValueError, RecursionError) as error:
        raise UserError(f"'{path}' must be valid JSON or JSON Lines: {error}.") from error
    return builder.build_table()


def _get_class_names(metadata: dict[bytes, bytes] | None) -> dict[str, list[str]]:
    """Returns the class names of each Hugging Face `ClassLabel` column."""
    info = json.loads((metadata or {}).get(b"huggingface", "{}")).get("info", {})
    features = info.get("features", {}).items()
    return {name: feature["names"] for name, feature in features if "names" in feature}


def _iterate_parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            parquet_file = pyarrow.parquet.ParquetFile(file)
            class_names = _get_class_names(parquet_file.schema_arrow.metadata)
            for batch in parquet_file.iter_batches(_PARQUET_BATCH_SIZE):
                for record in batch.to_pylist():
                    for column, names in class_names.items():
                        if isinstance(index := record.get(column), int):
                            record[column] = names[index] if index >= 0 else None
                    yield record
    except (pyarrow.ArrowException, OSError, ValueError, IndexError) as error:
        raise UserError(f"'{path}' must be a valid Parquet file: {error}") from error


def read_parquet(paths: Sequence[Path], spec: TableSpec) -> Table:
    """Reads Parquet files as one table.

    Args:
      paths: The files. A name such as `train-00000-of-00002.parquet` provides a `split` column.
      spec: The table's options.

    Returns:
      The rows of all files.

    Raises:
      UserError: If a file is corrupt, or there are several splits and `spec` selects none.
    """
    matches = {path: _SHARD_NAME_PATTERN.fullmatch(path.name) for path in paths}
    splits = {path: match["split"] for path, match in matches.items() if match}
    split_names = sorted(set(splits.values()))
    if len(split_names) > 1:
        if "split" not in spec.filters:
            choices = spec.format_choices("where", (f"split={name}" for name in split_names))
            raise UserError(f"'{spec.text}' contains several splits. Pass one of: {choices}")
        for name in set(spec.filters["split"]).difference(split_names):
            raise create_unknown_name_error("split", name, split_names)
        paths = [path for path in paths if splits.get(path) in spec.filters["split"]]
    builder = _TableBuilder()
    for path in paths:
        split_field = {"split": splits[path]} if path in splits else {}
        for number, record in enumerate(_iterate_parquet_records(path), start=1):
            builder.add_record(split_field | record, number, path)
    return builder.build_table()


def _read_workbook(path: Path, spec: TableSpec) -> Table:
    import python_calamine

    tables = {}
    try:
        with path.open("rb") as file, python_calamine.load_workbook(file) as workbook:
            if spec.sheet is not None and spec.sheet not in workbook.sheet_names:
                raise create_unknown_name_error("sheet", spec.sheet, workbook.sheet_names)
            for name in [spec.sheet] if spec.sheet else workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                values = sheet.to_python(skip_empty_area=False)
                rows = list(enumerate(([*map(_format_cell, row)] for row in values), start=1))
                tables[name] = grid.create_table(rows, path, spec)
    except python_calamine.CalamineError as error:
        raise UserError(f"'{path}' must be a valid, unencrypted workbook: {error}") from error
    image_sheets = [
        name
        for name, table in tables.items()
        if table.rows
        and (grid.is_header(table.names, spec) or any(map(grid.has_image_suffix, table.rows[0][1])))
    ]
    if len(image_sheets) > 1:
        choices = spec.format_choices("sheet", image_sheets)
        raise UserError(f"'{path}' lists images in several sheets. Pass one of: {choices}")
    return tables[(image_sheets or list(tables))[0]]


def load_table(path: Path, spec: TableSpec) -> Table:
    """Loads a table in the format that its suffix indicates, by default text.

    Args:
      path: The file.
      spec: The table's options.

    Returns:
      The table.

    Raises:
      UserError: If the file is malformed.
    """
    suffix = path.suffix.lower()
    if suffix == PARQUET_SUFFIX:
        return read_parquet([path], spec)
    if suffix in WORKBOOK_SUFFIXES:
        return _read_workbook(path, spec)
    if suffix in JSON_SUFFIXES:
        return _read_json(path, spec)
    return text.read_text_table(path, spec)

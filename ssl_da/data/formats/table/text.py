"""Parses text files: delimited tables, and lists of `path label` lines."""

import csv
import io
import logging
import re
from pathlib import Path

from ssl_da.data.formats.table import grid
from ssl_da.data.formats.table.grid import IMAGE_SUFFIX_PATTERN, NumberedRow, Table
from ssl_da.data.formats.table_spec import TableSpec
from ssl_da.errors import UserError

logger = logging.getLogger(__name__)

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}

_UNICODE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
)
# With other Latin code pages as candidates, short Western European files are misdetected.
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030", "cp949")
_DELIMITERS = ("\t", ",", ";", "|")
_MAX_LIST_LINE_LENGTH = 8192
_QUOTED_PATH_PATTERN = re.compile(r'"(?P<path>[^"]+)"\s*(?P<label>.*)')
_PATH_END_PATTERN = re.compile(rf"{IMAGE_SUFFIX_PATTERN.pattern}(?!\S)", re.IGNORECASE)
_NUMERIC_PATTERN = re.compile(r"[-\d.\s]+")


def read_text(path: Path, spec: TableSpec) -> str:
    """Reads a text file in the encoding that `spec` names, or else in the detected one.

    Args:
      path: The file.
      spec: The table's options.

    Returns:
      The text, without a byte order mark.

    Raises:
      UserError: If the file cannot be decoded.
    """
    import chardet

    contents = path.read_bytes()
    encoding = spec.encoding or chardet.detect(
        contents,
        max_bytes=max(len(contents), 1),
        include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES,
        no_match_encoding=None,
    ).get("encoding")
    if encoding is None:
        raise UserError(
            f"'{path}' must be an image, an archive or a table; got a binary file of another "
            f"format. If it is text, name its encoding: {spec.format_with_option('encoding', 'E')}"
        )
    try:
        text = contents.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise UserError(f"Cannot decode '{path}' with encoding={encoding}: {error}.") from error
    if not (spec.encoding or text.isascii() or encoding.lower().startswith("utf")):
        logger.info(
            "Reading '%s' as %s. To choose another encoding: %s",
            *(path, encoding, spec.format_with_option("encoding", "cp1250")),
        )
    return text.removeprefix("\ufeff")


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _detect_delimiter(lines: list[str], path: Path, spec: TableSpec) -> str | None:
    """Returns the delimiter of the header or the first data row, or None for a list."""
    lines = [line for line in lines if line.strip()][: grid.HEADER_SEARCH_ROW_COUNT]
    for line in lines:
        rows = {delimiter: _split_line(line, delimiter) for delimiter in _DELIMITERS}
        has_path = IMAGE_SUFFIX_PATTERN.search(line) is not None
        if has_path and grid.is_file(path.parent, line.strip()):
            continue  # A file name may contain a delimiter.
        for delimiter, cells in sorted(rows.items(), key=lambda row: -len(row[1])):
            is_data = any(map(grid.has_image_suffix, cells))
            if len(cells) > 1 and (is_data or grid.is_header(cells, spec)):
                return delimiter
        if has_path and not grid.has_image_suffix(line.strip().strip('"')):
            return None
    if any(map(IMAGE_SUFFIX_PATTERN.search, lines)):
        return None
    line_counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in _DELIMITERS}
    delimiter = max(line_counts, key=line_counts.__getitem__)
    return delimiter if 2 * line_counts[delimiter] > len(lines) else None


def _has_unclosed_quote(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Returns whether a record of several lines is malformed or contains other rows."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return any(line.strip() for line in lines[1:])
    has_path = any(map(grid.has_image_suffix, cells))
    inner_lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(
        len(row) > 1 and any(map(grid.has_image_suffix, row))
        if has_path
        else len(row) >= len(cells)
        for row in (line.split(delimiter) for line in inner_lines)
    )


def _parse_delimited(lines: list[str], delimiter: str, path: Path) -> list[NumberedRow]:
    rows = []
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 0
    for cells in reader:
        end = reader.line_num
        if end > start + 1 and _has_unclosed_quote(lines[start:end], cells, delimiter):
            raise UserError(
                f"Line {start + 1} of '{path}' opens a quote that it does not close, so lines "
                f"{start + 1} to {end} would be one row. Close the quote or remove it."
            )
        rows.append((start + 1, [cell.strip() for cell in cells]))
        start = end
    return rows


def _parse_list_line(line: str, directory: Path) -> list[str]:
    """Splits a line into a path and the remaining text, both of which may contain spaces."""
    if match := _QUOTED_PATH_PATTERN.fullmatch(line):  # Windows's "Copy as path" adds quotes.
        return [match["path"], match["label"].strip('"')]
    path_ends = [match.end() for match in _PATH_END_PATTERN.finditer(line)]
    if len(path_ends) == 1:  # Unambiguous, so no file system access is needed.
        return [line[: path_ends[0]], line[path_ends[0] :].strip()]
    path = line  # The path is the longest prefix that is an existing file, or else the first word.
    while not grid.is_file(directory, path) and len(parts := path.rsplit(maxsplit=1)) == 2:
        path = parts[0]
    return [path, line[len(path) :].strip()]


def _has_extra_column(labels: list[str]) -> bool:
    """Returns whether the last word of the labels is a column, and not part of a class name."""
    pairs = [label.rsplit(maxsplit=1) for label in set(labels)]
    if not pairs or any(len(pair) < 2 for pair in pairs):
        return False
    names, last_words = {name for name, _ in pairs}, {word for _, word in pairs}
    if {word.lower() for word in last_words} <= SPLIT_NAMES:
        return True
    if len(names) < 2 or not all(map(_NUMERIC_PATTERN.fullmatch, last_words)):
        return False  # Such as "golden retriever", or "grade 1" and "grade 2".
    indices = [{str(start + index) for index in range(len(pairs))} for start in (0, 1)]
    return (
        all(map(_NUMERIC_PATTERN.fullmatch, names))
        or any(word.startswith("0.") for word in last_words)
        or (len(names) == len(pairs) and last_words in indices)
        or len(pairs) > max(len(labels) / 2, 2 * len(names))
    )


def _parse_list(lines: list[str], path: Path, spec: TableSpec) -> Table:
    rows: list[NumberedRow] = []
    directory = path.parent
    for number, line in enumerate(map(str.strip, lines), start=1):
        if len(line) > _MAX_LIST_LINE_LENGTH:
            raise UserError(
                f"Line {number} of '{path}' must be a path and an optional label of at most "
                f"{_MAX_LIST_LINE_LENGTH:,} characters; got {len(line):,} characters."
            )
        is_comment = line.startswith("#") and not IMAGE_SUFFIX_PATTERN.search(line)
        if line.strip(" \t,;") and not is_comment:
            rows.append((number, _parse_list_line(line, directory)))
    table = grid.create_table(rows, path, spec)
    while _has_extra_column([cells[1] for _, cells in table.rows if cells[1]]):
        for _, cells in table.rows:
            cells[1:2] = cells[1].rsplit(maxsplit=1) or ["", ""]
    # Any title splits into two cells, so only a usual name marks a header.
    is_header = table.names and grid.is_header(table.names[:1], spec)
    names = " ".join(table.names).split() if is_header else []
    return Table(names=names if len(names) > 1 else [], rows=table.rows)


def read_text_table(path: Path, spec: TableSpec) -> Table:
    """Reads a delimited table, or a list whose lines are a path and an optional label.

    Args:
      path: The file.
      spec: The table's options.

    Returns:
      The table.

    Raises:
      UserError: If the file is not text, has an unclosed quote or exceeds a limit.
    """
    text = read_text(path, spec)
    lines = list(io.StringIO(text, newline=None))
    if lines and lines[0].lstrip('"').lower().startswith("sep="):  # Excel's delimiter directive.
        lines[0] = "\n"
    previous_limit = csv.field_size_limit(len(text) + 1)
    try:
        if delimiter := _detect_delimiter(lines, path, spec):
            return grid.create_table(_parse_delimited(lines, delimiter, path), path, spec)
    finally:
        csv.field_size_limit(previous_limit)
    return _parse_list(lines, path, spec)

"""Detects the format of an input and opens it as a `Domain`."""

import os
from pathlib import Path
from typing import Any

from ssl_da.data.domain import Domain
from ssl_da.data.formats import archive, directory, in_memory, npz, tfds
from ssl_da.data.formats.table import reader as table_reader
from ssl_da.data.formats.table_spec import TableSpec, get_spec_path, parse_spec
from ssl_da.errors import UserError
from ssl_da.utils.files import as_path


def is_path(value: Any) -> bool:
    """Returns whether `value` is a string or a path object."""
    return isinstance(value, str | os.PathLike)


def _read_directory(path: Path, spec: TableSpec) -> Domain:
    """Reads a directory of images, with its metadata table if it has one, or of Parquet shards."""
    table_path = table_reader.find_metadata_table(path)
    if table_path and spec.has_options:
        return table_reader.read_table(table_path, spec)
    if domain := table_reader.read_parquet_directory(path, spec):
        return domain
    spec.check_no_options()
    domain = directory.read_directory(path)
    return table_reader.apply_metadata_table(domain, table_path) if table_path else domain


def list_input_paths(spec: str) -> list[Path]:
    """Returns the path that `spec` names and, for a directory with options, its metadata table."""
    path = as_path(get_spec_path(spec))
    reads_table = path.is_dir() and parse_spec(spec).has_options
    table_path = table_reader.find_metadata_table(path) if reads_table else None
    return [path, table_path] if table_path else [path]


def open_domain(spec: Any, role: str = "images") -> Domain:
    """Opens an input in any supported format, without decoding its images.

    Args:
      spec: The path of a directory, archive, image, table or .npz file; `tfds:NAME[:SPLIT]`;
        in-memory images; a tuple `(images, labels)`; or a `Domain`, which is returned unchanged.
      role: The name of the input in error messages, such as "source". It is also the name of an
        in-memory domain.

    Returns:
      The domain.

    Raises:
      UserError: If the input does not exist, is malformed or contains no images.
    """
    if isinstance(spec, Domain):
        return spec
    if not is_path(spec):
        return in_memory.read_value(role, spec)
    if str(spec).startswith(tfds.PREFIX):
        return tfds.read_tfds(str(spec))
    path = as_path(get_spec_path(spec))
    if archive_path := archive.find_archive(path):
        return archive.read_archive(str(spec), archive_path, lambda inner: open_domain(inner, role))
    if not str(spec) or not path.exists():
        raise UserError(f"Cannot open the {role}: there is no directory or file '{spec}'.")
    table_spec = parse_spec(str(spec))
    if path.is_dir():
        return _read_directory(path, table_spec)
    if path.suffix.lower() == ".npz":
        table_spec.check_no_options()
        return npz.read_npz(path)
    if directory.is_image(str(path)):
        table_spec.check_no_options()
        return Domain(str(path), items=[str(path)], labels=[None])
    return table_reader.read_table(path, table_spec)

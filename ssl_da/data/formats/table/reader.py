"""Converts a table to a `Domain`."""

import collections
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ssl_da.data.classes import get_labels_by_key, normalize_class_name
from ssl_da.data.domain import Domain, Item, Label
from ssl_da.data.formats.table import columns, containers, grid, locations
from ssl_da.data.formats.table.grid import Table
from ssl_da.data.formats.table_spec import TableSpec
from ssl_da.errors import UserError, format_list

logger = logging.getLogger(__name__)

_MIN_AGREEMENT_FRACTION = 0.9
_METADATA_FILENAMES = [
    stem + suffix
    for stem in ("metadata", "_classes", "labels")
    for suffix in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
]


def _map_labels_to_directories(
    labels: Sequence[Label | None], directory_names: Sequence[Label | None]
) -> dict[Label, Label | None] | None:
    """Maps each label to its most common directory. Returns None unless nearly one-to-one."""
    pair_counts = collections.Counter(
        (label, name)
        for label, name in zip(labels, directory_names, strict=True)
        if label is not None
    )
    directory_by_label: dict[Label, Label | None] = {}
    for (label, directory_name), _ in pair_counts.most_common():
        directory_by_label.setdefault(label, directory_name)
    label_count = len(directory_by_label)
    if label_count < 2 or len(set(directory_by_label.values())) < label_count:
        return None
    agreement_count = sum(pair_counts[pair] for pair in directory_by_label.items())
    if agreement_count < _MIN_AGREEMENT_FRACTION * pair_counts.total():
        return None
    return directory_by_label


def _name_numbered_labels(domain: Domain, directory_names: list[str], spec: TableSpec) -> Domain:
    """Replaces numeric labels with directory names if they correspond.

    Lists number their classes in different orders, whereas classes are matched by name.
    """
    key_by_label = {label: normalize_class_name(label) for label in domain.get_unique_labels()}
    if not all(key.isdecimal() for key in key_by_label.values()):
        return domain
    keys = [None if label is None else key_by_label[label] for label in domain.labels]
    name_by_key = None if spec.label_column else _map_labels_to_directories(keys, directory_names)
    if name_by_key is None:
        class_numbers = {key: label for label, key in key_by_label.items()}
        return dataclasses.replace(domain, class_numbers=class_numbers)
    return dataclasses.replace(
        domain,
        labels=[None if key is None else name_by_key[key] for key in keys],
        class_numbers={str(key): str(name) for key, name in name_by_key.items()},
    )


def _warn_of_conflicts(domain: Domain, directory_names: list[str]) -> None:
    key_by_label = {label: normalize_class_name(label) for label in domain.get_unique_labels()}
    class_keys = set(key_by_label.values())
    key_by_name = {name: normalize_class_name(name) for name in set(directory_names)}
    paths = domain.get_image_names()
    conflicts = [
        f"{path!s} as {label}"
        for path, name, label in zip(paths, directory_names, domain.labels, strict=True)
        if label and key_by_name[name] in class_keys and key_by_name[name] != key_by_label[label]
    ]
    if conflicts:
        logger.warning(
            "Labels in '%s' conflict with the images' directory names and take precedence: %s",
            domain.name,
            format_list(conflicts, limit=3),
        )


def _create_domain(
    table: Table, path: Path, spec: TableSpec, *, name_numbers: bool = True
) -> Domain:
    """With `name_numbers`, numeric labels that correspond to directories take their names."""
    table = columns.filter_rows(table, spec)
    if not any(any(cells) for _, cells in table.rows):
        raise UserError(f"There are no images in '{spec.text}'; expected at least one row.")
    all_cells, path_indices = columns.read_paths(table, spec)
    all_labels, label_hint = columns.read_labels(table, path_indices, spec)
    cells, labels = [], []
    for (number, _), cell, label in zip(table.rows, all_cells, all_labels, strict=True):
        if label and not cell:
            raise UserError(f"Row {number} of '{spec.text}' has the label '{label}' but no image.")
        if cell and spec.rows in ("all", "labelled" if label else "unlabelled"):
            cells.append(cell)
            labels.append(label)
    if None in labels and any(labels):
        selection = spec.format_with_option("rows", "labelled")
        label_hint = f"Label them, or select the labelled rows: {selection}"
    items: Sequence[Item]
    if not cells or cells[0] in table.embedded_images:
        if other_cells := [cell for cell in cells if cell not in table.embedded_images]:
            raise UserError(
                f"Each row of '{spec.text}' must have one embedded image; got {other_cells[0]!r}."
            )
        items, directory_names = [table.embedded_images[cell] for cell in cells], [""] * len(cells)
    else:
        items = paths = locations.locate_images(cells, path, spec)
        directory_names = [path.rpartition("/")[0].rpartition("/")[2] for path in paths]
    domain = Domain(spec.text, items, labels, label_hint=label_hint)
    if name_numbers:
        domain = _name_numbered_labels(domain, directory_names, spec)
        _warn_of_conflicts(domain, directory_names)
    return domain


def read_table(path: Path, spec: TableSpec) -> Domain:
    """Reads a table of images in any supported container.

    Args:
      path: The file.
      spec: Its options.

    Returns:
      A domain with the selected images, in the order of their rows.

    Raises:
      UserError: If the file is malformed, or its columns or images are missing or ambiguous.
    """
    return _create_domain(containers.load_table(path, spec), path, spec)


def read_list_file(path: Path, image_directory: Path) -> Domain:
    """Reads a benchmark's list, whose paths are relative to `image_directory`."""
    return read_table(path, TableSpec(str(path), image_directory=str(image_directory)))


def read_parquet_directory(directory: Path, spec: TableSpec) -> Domain | None:
    """Reads a directory of Parquet shards, which may be in its subdirectory `data`.

    Args:
      directory: Any directory.
      spec: The table's options.

    Returns:
      The domain, or None unless the directory has shards and no images or other subdirectories.

    Raises:
      UserError: If a shard is malformed, or the split or the columns are ambiguous.
    """
    shard_paths = []
    for entry in directory.iterdir():
        if entry.name.endswith(containers.PARQUET_SUFFIX):
            shard_paths.append(entry)
        elif entry.name == "data" and entry.is_dir():
            shard_paths += entry.glob(f"*{containers.PARQUET_SUFFIX}")
        elif not entry.name.startswith(".") and (
            grid.has_image_suffix(entry.name) or entry.is_dir()
        ):
            return None
    if not shard_paths:
        return None
    shard_paths.sort()
    return _create_domain(containers.read_parquet(shard_paths, spec), shard_paths[0], spec)


def find_metadata_table(directory: Path) -> Path | None:
    """Returns the table that describes the images of a directory, or None if it has none."""
    paths = (directory / filename for filename in _METADATA_FILENAMES)
    return next((path for path in paths if path.is_file()), None)


def _merge_with_directory_labels(
    table_labels: Sequence[Label | None], domain: Domain
) -> list[Label | None] | None:
    """Applies a table's labels under their directory names. Returns None if they do not match."""
    name_by_key = get_labels_by_key(domain)
    key_by_label = {label: normalize_class_name(label) for label in set(table_labels) if label}
    has_directory_name = [key in name_by_key for key in key_by_label.values()]
    is_complete = 2 * table_labels.count(None) < len(table_labels)
    are_class_numbers = not any(has_directory_name) and all(
        map(str.isdecimal, key_by_label.values())
    )
    name_by_label = None
    # A few corrections may map one-to-one to directories too, but do not define a renaming.
    if is_complete or are_class_numbers:
        name_by_label = _map_labels_to_directories(table_labels, domain.labels)
    if name_by_label is None:
        if not any(has_directory_name):
            return None
        name_by_label = {label: name_by_key.get(key, label) for label, key in key_by_label.items()}
    return [
        directory_name if label is None else name_by_label[label]
        for label, directory_name in zip(table_labels, domain.labels, strict=True)
    ]


def _read_metadata_table(path: Path, *, has_subdirectories: bool) -> Domain | None:
    """Reads a directory's table. Returns None if it does not define the directory's labels."""
    spec = TableSpec(str(path))
    is_optional = has_subdirectories and path.stem == "metadata"
    try:
        table = containers.load_table(path, spec)
    except UserError as error:
        if not is_optional:
            raise
        logger.warning("Ignoring '%s'. %s", path, error)
        return None
    keys = set(map(grid.normalize_column_name, table.names))
    are_predictions = "confidence" in keys
    if are_predictions or (is_optional and "label" not in keys):
        return None
    return _create_domain(table, path, spec, name_numbers=not has_subdirectories)


def apply_metadata_table(domain: Domain, path: Path) -> Domain:
    """Labels the images of a directory from its table.

    Args:
      domain: The directory's images.
      path: The result of `find_metadata_table`.

    Returns:
      The same images in the same order. The table's labels replace those from subdirectories, but
      take their spelling if they correspond. If the table is unusable, the images are unlabelled,
      so that they can still be predicted, and `label_hint` gives the cause.
    """
    has_subdirectories = any(domain.labels)
    try:
        table_domain = _read_metadata_table(path, has_subdirectories=has_subdirectories)
    except UserError as error:
        hint = f"Repair or remove '{path}'. {error}"
        return Domain(domain.name, domain.items, [None] * len(domain.items), label_hint=hint)
    if table_domain is None:
        return domain
    label_by_path = {
        os.path.abspath(name): label  # noqa: PTH100 (normalizes without following symlinks)
        for name, label in zip(table_domain.get_image_names(), table_domain.labels, strict=True)
    }
    labels = [label_by_path.get(os.path.abspath(name)) for name in domain.get_image_names()]  # noqa: PTH100
    if not any(labels):
        hint = "" if has_subdirectories else table_domain.label_hint
        return dataclasses.replace(domain, label_hint=hint)
    logger.info("The labels of '%s' are from '%s'.", domain.name, path)
    if merged_labels := _merge_with_directory_labels(labels, domain):
        return dataclasses.replace(domain, labels=merged_labels)
    selection = TableSpec(str(path)).format_with_option("rows", "labelled")
    label_hint = f"Label them in '{path}', or select the labelled rows: {selection}"
    return Domain(
        domain.name,
        domain.items,
        labels,
        class_numbers=table_domain.class_numbers,
        label_hint=label_hint if None in labels else "",
    )

"""Writes predictions to a CSV file and their features to an .npz file."""

import csv
import os
import re
import zipfile
from pathlib import Path

import numpy as np

from ssl_da.data.formats.archive import find_archive
from ssl_da.errors import UserError
from ssl_da.inference.outputs import Predictions
from ssl_da.utils.escaping import escape_spreadsheet_cell
from ssl_da.utils.files import check_overwrite, is_remote, make_directory, write_atomically

_HEADER_PATTERN = re.compile(rb"path,label,confidence(,label_\d+,confidence_\d+)*(,unknown)?")
_MAX_HEADER_BYTES = 2**20


def _is_empty_or_predictions_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.readline(_MAX_HEADER_BYTES).strip()
    return not header or _HEADER_PATTERN.fullmatch(header) is not None


def _is_features_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            return False
        return zipfile.ZipFile(file).namelist() == ["paths.npy", "features.npy"]


def check_csv_output(path: Path) -> None:
    """Raises `UserError` unless `path` is new, an empty file or an earlier predictions file."""
    check_overwrite(
        path,
        option="--output",
        description="a predictions file",
        is_replaceable=_is_empty_or_predictions_file,
    )


def check_features_output(path: Path) -> None:
    """Raises `UserError` unless `path` is a new .npz path or an earlier features file."""
    if path.suffix != ".npz":
        raise UserError(f"--features must end in .npz; got '{path}'.")
    check_overwrite(
        path, option="--features", description="a features file", is_replaceable=_is_features_file
    )


def _is_local_image(name: str) -> bool:
    """Returns whether `name` is the path of a local file, or of a member of a local archive."""
    # os.path.isfile never raises on invalid names, unlike pathlib.
    return not is_remote(name) and (os.path.isfile(name) or find_archive(Path(name)) is not None)  # noqa: PTH113


def write_csv(predictions: Predictions, path: Path) -> None:
    """Writes one row per image, atomically.

    The columns are `path`, `label` and `confidence`; `label_K` and `confidence_K` for each rank
    K > 1; and `unknown` if the predictions have it. Paths are absolute, unless the file is in
    the current directory.

    Args:
      predictions: The predictions.
      path: The CSV file to write. Missing parent directories are created.
    """
    names = predictions.paths
    if is_remote(path) or path.parent.resolve() != Path.cwd():
        # A table's paths are relative to its own directory.
        names = [str(Path(name).absolute()) if _is_local_image(name) else name for name in names]
    columns = {"path": [escape_spreadsheet_cell(name, prefix="./") for name in names]}
    ranked_columns = zip(predictions.top_labels.T, predictions.top_confidences.T, strict=True)
    for rank, (labels, confidences) in enumerate(ranked_columns, start=1):
        suffix = f"_{rank}" if rank > 1 else ""
        columns[f"label{suffix}"] = [escape_spreadsheet_cell(str(label)) for label in labels]
        columns[f"confidence{suffix}"] = [f"{confidence:.6f}" for confidence in confidences]
    if predictions.unknown is not None:
        columns["unknown"] = [str(is_unknown).lower() for is_unknown in predictions.unknown]
    make_directory(path.parent)
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns.keys())
        writer.writerows(zip(*columns.values(), strict=True))


def write_features(predictions: Predictions, path: Path) -> None:
    """Writes the arrays `paths` [N] and `features` [N, D], atomically.

    Args:
      predictions: Predictions that include features.
      path: The .npz file to write. Missing parent directories are created.
    """
    assert predictions.features is not None
    make_directory(path.parent)
    with write_atomically(path) as temp_path:
        np.savez(temp_path, paths=np.array(predictions.paths, str), features=predictions.features)

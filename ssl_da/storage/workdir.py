"""The directory of a run, and the checks that keep two runs from sharing one."""

import contextlib
import dataclasses
import importlib.metadata
import io
import json
import os
import zipfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssl_da.errors import UserError, format_list
from ssl_da.storage import migrations
from ssl_da.storage.lock import acquire_lock
from ssl_da.storage.metadata import RunMetadata
from ssl_da.utils.files import (
    as_path,
    is_remote,
    make_directory,
    remove_directory,
    resolve_path,
    write_json,
)
from ssl_da.version import __version__

_RECORDED_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"'{path}' is corrupt: {error}") from None


class Workdir:
    """The paths of a run's files, in a local or `gs://` directory that need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = as_path(path) if is_remote(path) else as_path(path).absolute()
        self.metadata_file = self.path / "run.json"
        self.results_file = self.path / "results.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.diagnostics_file = self.path / "evidence.npz"
        self.frozen_file = self.path / "frozen.safetensors"
        self.events_directory = self.path / "tensorboard"
        self.checkpoint_directory = self.path / "checkpoints"
        self.figure_files = {name: self.path / f"{name}.png" for name in ("class_weights", "graph")}

    @property
    def _final_files(self) -> tuple[Path, ...]:
        """The files that only a finished run has."""
        return *self.figure_files.values(), self.diagnostics_file, self.results_file

    @property
    def _reserved_paths(self) -> tuple[Path, ...]:
        """Every file and directory that a run may write."""
        return (
            self.metadata_file,
            *self._final_files,
            self.metrics_file,
            self.frozen_file,
            self.events_directory,
            self.checkpoint_directory,
        )

    def check_output_path(self, path: Path, *, option: str) -> None:
        """Raises `UserError` if the output `path` of `option` is among the run's own files."""
        output_prefix = f"{resolve_path(path)}/"
        for reserved_path in self._reserved_paths:
            if output_prefix.startswith(f"{resolve_path(reserved_path)}/"):
                raise UserError(
                    f"{option} must not be part of the workdir's {reserved_path.name}; got "
                    f"'{path}'. Choose another {option}."
                )

    def load_metadata(self) -> RunMetadata:
        """Returns the contents of run.json; raises `UserError` if it is missing or unsupported."""
        if not self.metadata_file.is_file():
            raise UserError(
                f"--workdir must contain an ssl-da run; got '{self.path}', which has no run.json."
            )
        data = _read_json(self.metadata_file)
        version = data.get("format_version") if isinstance(data, dict) else None
        if version not in migrations.SUPPORTED_FORMAT_VERSIONS:
            raise UserError(
                f"format_version in '{self.metadata_file}' must be from 1 to "
                f"{migrations.FORMAT_VERSION}; got {version!r}. The file is from another program "
                "or a newer ssl-da."
            )
        return RunMetadata.from_json(migrations.migrate_metadata(data))

    def find_metadata(self) -> RunMetadata | None:
        """Returns the contents of run.json, or None if no run has started here."""
        return self.load_metadata() if self.metadata_file.exists() else None

    def load_results(self) -> dict[str, Any] | None:
        """Returns the contents of results.json, or None if the run is unfinished or extended."""
        if not self.results_file.exists():
            return None
        results = migrations.migrate_results(_read_json(self.results_file))
        return None if results["steps"] in self.load_metadata().extended_at else results

    def load_diagnostics(self) -> dict[str, np.ndarray]:
        """Returns the arrays of evidence.npz, or an empty dictionary if the file is missing."""
        if not self.diagnostics_file.exists():
            return {}
        try:
            arrays = dict(np.load(io.BytesIO(self.diagnostics_file.read_bytes())))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"'{self.diagnostics_file}' is corrupt: {error}") from None
        return migrations.migrate_diagnostics(arrays)

    def find_matching_results(self, metadata: RunMetadata) -> dict[str, Any] | None:
        """Checks that a run may start, resume or be extended in this directory.

        Args:
          metadata: The requested run.

        Returns:
          Its results if it has already finished, else None.

        Raises:
          UserError: If the directory contains a different run or another program's files.
        """
        previous = self.find_metadata()
        if not previous:
            self._check_unused()
            return None
        results = self.load_results()
        is_longer = previous.is_shorter_than(metadata)
        is_extension = is_longer and results is not None
        differences = previous.describe_differences(
            metadata, exclude=previous.length_key if is_extension else ""
        )
        if not differences:
            return None if is_extension else results
        message = f"'{self.path}' contains a different run"
        if previous.config.name not in ("", metadata.config.name):
            message += f", of --config {previous.config.name}"
        message += f"; it differs in {format_list(differences, 4)}. Choose another --workdir"
        if is_longer and not is_extension:
            message += ", or finish the run before extending it"
        raise UserError(f"{message}.")

    @contextlib.contextmanager
    def acquire(self, metadata: RunMetadata) -> Generator[None]:
        """Creates and locks the directory, and writes run.json for a new or extended run.

        Args:
          metadata: The requested run.

        Raises:
          UserError: If the directory is locked, or `find_matching_results` rejects it.
        """
        make_directory(self.path)
        with acquire_lock(self.path / ".lock"):
            self.find_matching_results(metadata)
            previous = self.find_metadata()
            results = self.load_results()
            if not previous:
                self._write_metadata(metadata)
            elif results and previous.is_shorter_than(metadata):
                extended_metadata = dataclasses.replace(
                    metadata,
                    extended_at=(*previous.extended_at, results["steps"]),
                    requires_checksums=previous.requires_checksums,
                )
                self._write_metadata(extended_metadata)
            if not self.load_results():
                for path in self._final_files:
                    path.unlink(missing_ok=True)
            try:
                yield
            except Exception:
                # A new run that fails before its first checkpoint must not block a retry with
                # corrected settings.
                if not previous and not any(self.checkpoint_directory.glob("*")):
                    self._remove_run_files()
                raise

    def _check_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--workdir must be a directory; got '{self.path}', which is a file.")
        conflicting_names = [path.name for path in self._reserved_paths if path.exists()]
        if conflicting_names:
            raise UserError(
                f"'{self.path}' contains another program's {format_list(conflicting_names)}. "
                "Choose another --workdir."
            )

    def _write_metadata(self, metadata: RunMetadata) -> None:
        versions = {"ssl-da": __version__}
        versions |= {name: importlib.metadata.version(name) for name in _RECORDED_LIBRARIES}
        write_json(self.metadata_file, {**metadata.to_json(), "versions": versions})

    def _remove_run_files(self) -> None:
        for directory in (self.checkpoint_directory, self.events_directory):
            remove_directory(directory)
        for path in (self.metrics_file, self.frozen_file, self.metadata_file):
            path.unlink(missing_ok=True)


def _iterate_workdirs(directory: Path, visited: set[str]) -> Iterator[Workdir]:
    real_path = os.path.realpath(directory)
    if real_path in visited:
        return
    visited.add(real_path)
    workdir = Workdir(directory)
    if workdir.metadata_file.is_file():
        yield workdir
        return
    for child in sorted(directory.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            yield from _iterate_workdirs(child, visited)


def find_workdirs(paths: Sequence[str]) -> list[Workdir]:
    """Searches directories recursively for runs.

    Args:
      paths: Workdirs, or directories that contain workdirs.

    Returns:
      Each workdir once.

    Raises:
      UserError: If a path is not a directory, or no run is found.
    """
    workdirs: list[Workdir] = []
    visited: set[str] = set()
    for directory in map(as_path, paths):
        if not directory.is_dir():
            raise UserError(
                f"Expected a workdir or a directory of workdirs; got '{directory}', which is not a "
                "directory."
            )
        workdirs += _iterate_workdirs(directory, visited)
    if not workdirs:
        raise UserError(f"There is no ssl-da run in {format_list(paths)}.")
    return workdirs

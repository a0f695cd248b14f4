"""Reads and writes metrics as JSON lines, and writes them as TensorBoard events.

Each checkpoint also stores the records of all checkpoints so far, which determine the selection.
Either copy restores the other.
"""

import functools
import json
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from ssl_da.runtime.environment import import_tensorflow
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import write_atomically

logger = logging.getLogger(__name__)

HISTORY_ITEM = "history"
"""The Orbax item, and the file within it, with the records of all checkpoints so far."""

type Record = dict[str, Any]
"""The integer `step`, and numbers by metric name."""


def parse_json(data: bytes) -> Any:
    """Returns the JSON value in `data`, or None if it is corrupt."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def read_json_item(step_directory: Path, name: str) -> Any:
    """Returns the JSON item `name` of a checkpoint, or None if it is missing or corrupt."""
    try:
        return parse_json((step_directory / name / name).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def list_step_directories(checkpoint_directory: Path) -> dict[int, Path]:
    """Returns the directory of each committed checkpoint, by step."""
    paths = checkpoint_directory.iterdir() if checkpoint_directory.is_dir() else ()
    return {int(path.name): path for path in paths if path.name.isdecimal()}


def is_checkpoint_record(record: Record) -> bool:
    """Returns whether `record` has a checkpoint's metrics instead of the training losses."""
    return "images_per_second" in record


def _is_record(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("step"), int)
        and all(isinstance(number, int | float) for number in value.values())
    )


def read_metrics(path: Path) -> list[Record]:
    """Returns the records of a metrics.jsonl, without any corrupt or incomplete lines."""
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    values = [parse_json(line) for line in lines]
    # The text after the last newline is incomplete during a write and after a crash.
    corrupt_count = sum(not _is_record(value) for value in values[:-1])
    if corrupt_count:
        logger.warning("Skipped %d corrupt line(s) of '%s'.", corrupt_count, path)
    return list(filter(_is_record, values))


def read_run_metrics(workdir: Workdir) -> list[Record]:
    """Returns the records of `workdir` by step, with any lost ones that its checkpoints store."""
    records = read_metrics(workdir.metrics_file)
    for step_directory in list_step_directories(workdir.checkpoint_directory).values():
        history = read_json_item(step_directory, HISTORY_ITEM)
        if isinstance(history, list):
            records += filter(_is_record, history)
    unique_records = {(record["step"], is_checkpoint_record(record)): record for record in records}
    return [unique_records[key] for key in sorted(unique_records)]


class MetricsLog:
    """A metrics writer, used as a context manager.

    Attributes:
      records: The contents of the file.
    """

    def __init__(self, path: Path, events_directory: Path | None, records: list[Record]) -> None:
        """Opens the log.

        Args:
          path: The JSON lines file.
          events_directory: The TensorBoard directory. With None, TensorFlow is never imported.
          records: The records of earlier steps, which replace the contents of the file.
        """
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("".join(json.dumps(record) + "\n" for record in records))
        self.records = list(records)
        self._path = path
        self._events_directory = events_directory
        # Importing TensorFlow takes seconds, so events are written on another thread.
        self._executor = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        """Appends a record with the metrics `scalars` of the step `step`."""
        record = {"step": step, **scalars}
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        self.records.append(record)
        if self._events_directory:
            self._executor.submit(self._write_events, step, scalars)

    @functools.cached_property
    def _event_writer(self) -> Any:
        import_tensorflow()
        from clu import metric_writers

        return metric_writers.SummaryWriter(str(self._events_directory))

    def _write_events(self, step: int, scalars: Mapping[str, float]) -> None:
        """Disables events after a failure: they duplicate metrics.jsonl, so the run continues."""
        if not self._events_directory:
            return
        try:
            self._event_writer.write_scalars(step, scalars)
            self._event_writer.flush()
        except Exception as error:  # TensorFlow's errors are not `OSError`s.
            logger.warning(
                "Cannot write TensorBoard events in '%s' from step %d: %s",
                self._events_directory,
                step,
                str(error).partition("\n")[0],
            )
            self._events_directory = None

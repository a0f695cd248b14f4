"""The files of a run during training, on one host or several."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ssl_da.errors import UserError
from ssl_da.runtime import distributed
from ssl_da.storage.checkpoints import Checkpoints
from ssl_da.storage.metadata import RunMetadata
from ssl_da.storage.metrics_log import MetricsLog, is_checkpoint_record, read_run_metrics
from ssl_da.storage.weights import write_frozen_variables
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import is_remote, write_atomically, write_json
from ssl_da.utils.trees import Variables


class RunStore(contextlib.ExitStack):
    """Reads and writes a workdir on the primary host. All hosts must call each method."""

    def __init__(self, workdir: Workdir) -> None:
        super().__init__()
        self._workdir = workdir
        self._log_workdir = workdir

    def acquire(
        self, metadata: RunMetadata, *, write_events: bool, frozen_variables: Variables
    ) -> int:
        """Locks the workdir until the store is closed.

        Args:
          metadata: The run to start or resume.
          write_events: Whether to write TensorBoard events.
          frozen_variables: Variables that inference needs and checkpoints omit; may be empty.

        Returns:
          The step of the latest checkpoint, or 0 for a new run.
        """

        def acquire_on_primary() -> int:
            workdir = self._workdir
            self.enter_context(workdir.acquire(metadata))
            self._checkpoints = self.enter_context(Checkpoints.from_workdir(workdir, writable=True))
            if is_remote(workdir.path):
                self._stage_logs()
            step = self._checkpoints.get_latest_step()
            if frozen_variables and not step:
                write_frozen_variables(workdir, frozen_variables)
            events_directory = self._log_workdir.events_directory if write_events else None
            # Steps after the checkpoint are repeated.
            records = [record for record in read_run_metrics(workdir) if record["step"] <= step]
            self._metrics_log = self.enter_context(
                MetricsLog(self._log_workdir.metrics_file, events_directory, records)
            )
            return step

        return self._write_on_primary(acquire_on_primary)

    def write_metrics(self, step: int, scalars: Mapping[str, float]) -> None:
        """Logs the metrics `scalars` of the step `step`."""
        self._write_on_primary(lambda: self._metrics_log.write(step, scalars))

    def read_metrics(self) -> list[dict[str, Any]]:
        """Returns all logged records."""
        return distributed.run_on_primary(lambda: self._metrics_log.records.copy())

    def save_checkpoint(
        self, variables: Variables, optimizer_state: Any, metrics: Mapping[str, Any]
    ) -> None:
        """Calls `Checkpoints.save`, and uploads the logs of a remote workdir."""

        def save_on_primary() -> None:
            self._upload_logs()
            history = list(filter(is_checkpoint_record, self._metrics_log.records))
            self._checkpoints.save(variables, optimizer_state, metrics, history)

        self._write_on_primary(save_on_primary)

    def flush_checkpoints(self) -> None:
        """Waits until all checkpoints are written."""
        distributed.run_on_primary(lambda: self._checkpoints.get_latest_step())

    def get_checkpoint_metrics(self) -> list[dict[str, Any]]:
        """Returns the metrics of the selected checkpoint and of the latest one."""

        def read_on_primary() -> list[dict[str, Any]]:
            steps = self._checkpoints.get_selected_step(), self._checkpoints.get_latest_step()
            return [self._checkpoints.get_metrics(step) for step in steps]

        return distributed.run_on_primary(read_on_primary)

    def restore_variables(self, step: int, template: Variables) -> Variables:
        """Returns the variables of the checkpoint `step`, which have the shapes of `template`."""
        return distributed.broadcast_from_primary(
            lambda: self._checkpoints.restore_variables(step), template
        )

    def restore_optimizer_state(self, step: int, template: Any) -> Any:
        """Returns the optimizer state of the checkpoint `step`, structured as `template`."""
        return distributed.broadcast_from_primary(
            lambda: self._checkpoints.restore_optimizer_state(step, template), template
        )

    def write_results(self, results: dict[str, Any], diagnostics: dict[str, Any]) -> None:
        """Writes evidence.npz and then results.json, which marks the run as finished."""

        def write_on_primary() -> None:
            with write_atomically(self._workdir.diagnostics_file) as temporary_path:
                np.savez_compressed(temporary_path, **diagnostics)
            write_json(self._workdir.results_file, results)

        self._write_on_primary(write_on_primary)

    def _write_on_primary[T](self, write: Callable[[], T]) -> T:
        """Calls `write` on the primary host, and raises its `OSError` as a `UserError`."""
        try:
            return distributed.run_on_primary(write)
        except OSError as error:
            raise UserError(
                f"Cannot write in '{self._workdir.path}': {error}. Earlier checkpoints are intact. "
                "If the disk is full, free some space and run the same command."
            ) from error

    def _stage_logs(self) -> None:
        """Objects in a bucket cannot be appended to, so logs are written locally and uploaded."""
        self._log_workdir = Workdir(self.enter_context(tempfile.TemporaryDirectory()))
        self.callback(self._upload_logs)

    def _upload_logs(self) -> None:
        if self._log_workdir is self._workdir:
            return
        for path in filter(Path.is_file, self._log_workdir.path.rglob("[!.]*")):
            relative_path = path.relative_to(self._log_workdir.path).as_posix()
            (self._workdir.path / relative_path).write_bytes(path.read_bytes())

"""Orbax checkpoints. The latest is kept for resuming, and the selected one for inference."""

import contextlib
import functools
import logging
import math
import os
import re
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from ssl_da.errors import UserError
from ssl_da.storage import metrics_log
from ssl_da.storage.checksums import compute_checksum, verify_checksum
from ssl_da.storage.migrations import migrate_checkpoint_metrics
from ssl_da.storage.selection import create_checkpoint_metrics
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import make_directory

logger = logging.getLogger(__name__)

# On a GPU, an epoch can take less time than writing its checkpoint.
SECONDS_BETWEEN_WRITES = 20.0
_MAX_ERROR_LENGTH = 200
_METRICS_ITEM = "metrics"
_CHECKSUMS_ITEM = "checksums"


class _PendingCheckpoint(NamedTuple):
    trees: dict[str, Any]
    metrics: dict[str, Any]
    history: list[metrics_log.Record]


def _get_selection_key(metrics: Mapping[str, Any]) -> Any:
    """Orders checkpoints by score, then by step. A null score counts as 0."""
    return migrate_checkpoint_metrics(dict(metrics))["score"] or 0, metrics["step"]


def _describe_error(error: Exception) -> str:
    errno_match = re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error))
    if errno_match:
        return os.strerror(int(errno_match[1] or errno_match[2]))
    return str(error).partition("\n")[0][:_MAX_ERROR_LENGTH]


def _create_no_checkpoint_error(directory: object) -> UserError:
    return UserError(f"There is no checkpoint in '{directory}' yet. Train for at least one epoch.")


def _read_stored_metrics(step_directory: Path) -> dict[str, Any] | None:
    """Returns the metrics of a checkpoint, or None if they are missing or corrupt."""
    metrics = metrics_log.read_json_item(step_directory, _METRICS_ITEM)
    is_valid = (
        isinstance(metrics, dict)
        and str(metrics.get("step")) == step_directory.name
        and "val_accuracy" in metrics
        and all(isinstance(value, int | float | None) for value in metrics.values())
    )
    return metrics if is_valid else None


def _recover_logged_metrics(workdir: Workdir, rule: str, step: int) -> dict[str, Any] | None:
    """Recomputes the metrics of the checkpoint `step`, or returns None if it has no record."""
    records = metrics_log.read_run_metrics(workdir)
    for index, record in enumerate(records):
        if record["step"] == step and metrics_log.is_checkpoint_record(record):
            return create_checkpoint_metrics(rule, record, records[:index])
    return None


class _CheckpointManager(ocp.CheckpointManager):
    """Reads metrics with `read_metrics`. Orbax's constructor fails if any are corrupt."""

    def __init__(self, directory: Path, read_metrics: Callable[[int], Any], **kwargs: Any) -> None:
        self._read_metrics = read_metrics
        super().__init__(directory, **kwargs)

    def metrics(self, step: int) -> Any:
        return self._read_metrics(step)


class Checkpoints:
    """A checkpoint directory, used as a context manager.

    Arrays are saved from and restored to the host, so the device count may change between runs.
    """

    def __init__(
        self,
        directory: Path,
        *,
        writable: bool = False,
        requires_checksums: bool = True,
        recover_metrics: Callable[[int], dict[str, Any] | None] = lambda step: None,
    ) -> None:
        """Opens the directory.

        Args:
          directory: The checkpoint directory.
          writable: Whether to create the directory and delete incomplete checkpoints.
          requires_checksums: Whether a checkpoint without checksums is corrupt.
          recover_metrics: Returns the metrics of a step whose metrics file is corrupt, or None.

        Raises:
          UserError: If the directory does not exist and `writable` is False.
        """
        if writable:
            make_directory(directory)
        elif not directory.is_dir():
            raise _create_no_checkpoint_error(directory)
        self._directory = directory
        self._requires_checksums = requires_checksums
        self._recover_metrics = recover_metrics
        self._recovered_metrics: dict[int, dict[str, Any] | None] = {}
        best_policy = policies.BestN(
            get_metric_fn=_get_selection_key, n=1, keep_checkpoints_without_metrics=False
        )
        # Each host accesses the directory independently, so hosts need no shared file system.
        process_index = jax.process_index()
        single_process = ocp.options.MultiprocessingOptions(
            primary_host=process_index, active_processes={process_index}
        )
        create_handler = functools.partial(
            ocp.PyTreeCheckpointHandler, multiprocessing_options=single_process
        )
        options = ocp.CheckpointManagerOptions(
            best_fn=_get_selection_key,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best_policy]),
            create=False,  # `read_only` has the same effect, but logs warnings.
            multiprocessing_options=single_process,
            cleanup_tmp_directories=writable,
            save_root_metadata=False,
        )
        handlers = {"variables": create_handler(), "optimizer": create_handler()}
        for name in (_CHECKSUMS_ITEM, metrics_log.HISTORY_ITEM):
            handlers[name] = ocp.JsonCheckpointHandler(name, multiprocessing_options=single_process)
        with self._translate_read_errors("the checkpoints"):
            self._manager = _CheckpointManager(
                directory, self.get_metrics, options=options, item_handlers=handlers
            )
        self._pending: list[_PendingCheckpoint] = []
        self._best_selection_key = (-math.inf, 0)
        self._next_write_time = -math.inf

    @classmethod
    def from_workdir(cls, workdir: Workdir, *, writable: bool = False) -> Self:
        """Opens the checkpoints of `workdir`, whose log restores any corrupt metrics."""
        metadata = workdir.load_metadata()
        rule = metadata.config.train.select
        return cls(
            workdir.checkpoint_directory,
            writable=writable,
            requires_checksums=metadata.requires_checksums,
            recover_metrics=functools.partial(_recover_logged_metrics, workdir, rule),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._translate_write_errors(), contextlib.closing(self._manager):
            self._write_pending_checkpoints()

    def save(
        self,
        variables: Any,
        optimizer_state: Any,
        metrics: Mapping[str, Any],
        history: Sequence[metrics_log.Record] = (),
    ) -> None:
        """Writes a checkpoint atomically, in the background.

        Within `SECONDS_BETWEEN_WRITES` of the previous write, the latest and the best checkpoint
        are buffered in memory until the next write.

        Args:
          variables: The method's variables, on the host.
          optimizer_state: The optimizer state, on the host.
          metrics: JSON values, including `step`, `score` and `val_accuracy`.
          history: The logged records of this checkpoint and of all earlier ones.

        Raises:
          UserError: If this or an earlier write failed.
        """
        self._best_selection_key = max(self._best_selection_key, _get_selection_key(metrics))
        self._pending = [
            checkpoint
            for checkpoint in self._pending
            if _get_selection_key(checkpoint.metrics) == self._best_selection_key
        ]
        trees = {"variables": variables, "optimizer": optimizer_state}
        self._pending.append(_PendingCheckpoint(trees, dict(metrics), list(history)))
        if time.monotonic() >= self._next_write_time:
            with self._translate_write_errors():
                self._write_pending_checkpoints()

    def get_latest_step(self) -> int:
        """Completes all writes, and returns the step of the latest checkpoint, or 0 if none."""
        with self._translate_write_errors():
            self._write_pending_checkpoints()
            self._manager.wait_until_finished()
        return self._manager.latest_step() or 0

    def get_selected_step(self) -> int:
        """Returns the step with the highest score; raises `UserError` if there is no checkpoint."""
        if not self.get_latest_step():
            raise _create_no_checkpoint_error(self._manager.directory)
        all_metrics = [self.get_metrics(step) for step in self._manager.all_steps()]
        # SIGKILL can leave an old checkpoint partially deleted, without its metrics.
        return max((metrics for metrics in all_metrics if metrics), key=_get_selection_key)["step"]

    def get_metrics(self, step: int) -> Any:
        """Returns the metrics of the checkpoint `step`, or None if it is partially deleted."""
        if metrics := _read_stored_metrics(self._directory / str(step)):
            return metrics
        if step not in self._recovered_metrics:
            self._recovered_metrics[step] = self._recover_metrics(step) or self._infer_metrics(step)
        return self._recovered_metrics[step]

    def restore_variables(self, step: int) -> Any:
        """Returns the variables of the checkpoint `step`, as NumPy arrays."""
        return self._restore_item(step, "variables")

    def restore_optimizer_state(self, step: int, template: Any) -> Any:
        """Returns the optimizer state of the checkpoint `step`, structured as `template`."""
        return self._restore_item(step, "optimizer", template)

    def _infer_metrics(self, step: int) -> dict[str, Any] | None:
        """Ranks a checkpoint whose metrics are lost. Only the best and the latest are retained."""
        latest_step = max(metrics_log.list_step_directories(self._directory))
        score = None
        if step != latest_step:
            if not (self._directory / str(step) / _METRICS_ITEM / _METRICS_ITEM).exists():
                return None
            latest_score, _ = _get_selection_key(self.get_metrics(latest_step))
            score = math.nextafter(latest_score, math.inf)
        logger.warning("The metrics of checkpoint %d in '%s' are lost.", step, self._directory)
        return {"step": step, "score": score, "val_accuracy": None, "images_per_second": None}

    def _restore_item(self, step: int, name: str, template: Any = None) -> Any:
        with self._translate_read_errors(f"checkpoint {step}"):
            args = ocp.args.Composite(**{name: ocp.args.PyTreeRestore(template)})
            tree = self._manager.restore(step, args=args)[name]
        step_directory = self._directory / str(step)
        checksums = metrics_log.read_json_item(step_directory, _CHECKSUMS_ITEM)
        checksum = checksums.get(name) if isinstance(checksums, dict) else None
        verify_checksum(tree, checksum, step_directory, required=self._requires_checksums)
        return tree

    def _write_pending_checkpoints(self) -> None:
        pending, self._pending = self._pending, []
        for trees, metrics, history in pending:
            items: dict[str, Any] = {name: ocp.args.PyTreeSave(trees[name]) for name in trees}
            checksums = {name: compute_checksum(tree) for name, tree in trees.items()}
            items[_CHECKSUMS_ITEM] = ocp.args.JsonSave(checksums)
            items[metrics_log.HISTORY_ITEM] = ocp.args.JsonSave(history)
            args = ocp.args.Composite(**items)
            self._manager.save(metrics["step"], args=args, metrics=metrics, force=True)
            self._next_write_time = time.monotonic() + SECONDS_BETWEEN_WRITES

    @contextlib.contextmanager
    def _translate_read_errors(self, description: str) -> Generator[None]:
        try:
            yield
        except Exception as error:  # Orbax wraps TensorStore's errors in generic types.
            raise UserError(
                f"Cannot read {description} in '{self._directory}': {_describe_error(error)}. If "
                "the workdir was copied, copy all of it."
            ) from error

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Generator[None]:
        """A background write raises its error in the next call that waits for it."""
        try:
            yield
        except Exception as error:  # Orbax wraps TensorStore's errors in generic types.
            raise UserError(
                f"Cannot write a checkpoint in '{self._manager.directory}': "
                f"{_describe_error(error)}. Earlier checkpoints are intact. If the disk is full, "
                "free some space and run the same command."
            ) from error

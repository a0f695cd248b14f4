"""Loads the calibration that belongs to one checkpoint of a run."""

import contextlib
import dataclasses
import logging

import numpy as np

from ssl_da.errors import UserError
from ssl_da.inference import open_set
from ssl_da.storage.metrics_log import read_run_metrics
from ssl_da.storage.workdir import Workdir

logger = logging.getLogger(__name__)

LAST_PREFIX = "last_"
"""Prefixes the latest checkpoint's keys in results.json and evidence.npz."""

_REFIT_HINT = "Delete the workdir's results.json, if any, and repeat the train command."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration:
    """The values that turn a checkpoint's outputs into confidences and open-set decisions.

    Attributes:
      temperature: The divisor of the logits.
      unknown_threshold: The minimum logit margin of a known image, or None if unavailable.
      class_means: Unit vectors [K, D], or None if unavailable.
      min_cosines: [K], the minimum cosine similarity to each class mean, or None if unavailable.
    """

    temperature: float
    unknown_threshold: float | None = None
    class_means: np.ndarray | None = None
    min_cosines: np.ndarray | None = None

    def check_can_detect_unknown(self) -> None:
        """Raises `UserError` unless the values for `detect_unknown` are available."""
        if self.unknown_threshold is None:
            raise UserError(
                "--mark-unknown requires thresholds for this checkpoint, which a run fits when it "
                f"finishes; the workdir has none. {_REFIT_HINT}"
            )
        if self.class_means is None:
            raise UserError(
                "--mark-unknown requires the workdir's evidence.npz, which is missing or corrupt. "
                f"{_REFIT_HINT}"
            )

    def detect_unknown(self, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Returns bool [N], whether `features` [N, D] and `logits` [N, C] match no known class."""
        assert self.class_means is not None and self.min_cosines is not None
        is_unknown = open_set.compute_margins(logits) < self.unknown_threshold
        if len(self.class_means):
            is_unknown |= open_set.detect_outliers(features, self.class_means, self.min_cosines)
        return is_unknown


def _find_logged_temperature(workdir: Workdir, step: int) -> float:
    if not workdir.load_metadata().config.train.calibrate:
        return 1.0
    for record in read_run_metrics(workdir):
        if record["step"] == step and "temperature" in record:
            return record["temperature"]
    logger.warning("Checkpoint %d has no temperature, so it is uncalibrated. %s", step, _REFIT_HINT)
    return 1.0


def load_calibration(workdir: Workdir, step: int) -> Calibration:
    """Loads a checkpoint's calibration.

    Args:
      workdir: The workdir of a run.
      step: The step of its selected or its latest checkpoint.

    Returns:
      The final calibration if the run has finished. Otherwise, only the temperature that was
      logged with the checkpoint.
    """
    results = workdir.load_results()
    prefix = "" if results and step == results["selected_step"] else LAST_PREFIX
    if not results or results[f"{prefix}temperature"] is None:
        return Calibration(temperature=_find_logged_temperature(workdir, step))
    diagnostics: dict[str, np.ndarray] = {}
    # Only `detect_unknown` needs the diagnostics, and `check_can_detect_unknown` reports them.
    with contextlib.suppress(UserError):
        diagnostics = workdir.load_diagnostics()
    return Calibration(
        temperature=results[f"{prefix}temperature"],
        unknown_threshold=results[f"{prefix}unknown_threshold"],
        class_means=diagnostics.get(f"{prefix}class_means"),
        min_cosines=diagnostics.get(f"{prefix}least_cosines"),
    )

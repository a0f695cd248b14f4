"""Converts the contents of older workdirs to the current format, in memory.

No other module handles older formats. Each function accepts current data too.

| Format | Change |
|---|---|
| 2 | Adds domain names and digests, run extension, checkpoint scores and evidence.npz |
| 3 | Adds automatic config keys and calibration, and hashes lossless images by their pixels |
| 4 | Stores built-in terms by name; adds the decoder version, checksums and checkpoint history |
"""

import copy
import re
from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT_VERSION = 4
SUPPORTED_FORMAT_VERSIONS = range(1, FORMAT_VERSION + 1)

# Until format 3, each built-in term had a module whose name is now its registered name.
_FORMAT_3_TERM_PATH = re.compile(r"ssl_da\.objectives\.(\w+):\w+")
_ADDED_RESULT_KEYS = (
    "temperature",
    "unknown_threshold",
    "last_temperature",
    "last_unknown_threshold",
    "target_images",
    "target_images_in_sources",
)


def _migrate_from_format_1(metadata: dict[str, Any]) -> None:
    metadata.setdefault("domains", [])
    metadata.setdefault("contents", {})
    metadata.setdefault("extended_at", [])


def _migrate_from_format_2(metadata: dict[str, Any]) -> None:
    metadata.setdefault("chosen", [])
    metadata.setdefault("hashes_pixels", False)


def _migrate_from_format_3(metadata: dict[str, Any]) -> None:
    metadata["decoder_version"] = 1
    metadata["requires_checksums"] = False
    metadata["class_numbers"] = {}
    for entry in metadata["config"]["loss"].values():
        if match := _FORMAT_3_TERM_PATH.fullmatch(entry["term"]):
            entry["term"] = match[1]


_METADATA_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {
    1: _migrate_from_format_1,
    2: _migrate_from_format_2,
    3: _migrate_from_format_3,
}


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Migrates the contents of run.json.

    Config keys that a format predates need no migration: their base values keep its behaviour.

    Args:
      metadata: The parsed file. Its `format_version` is in `SUPPORTED_FORMAT_VERSIONS`.

    Returns:
      A copy in the current format.
    """
    metadata = copy.deepcopy(metadata)
    for version in range(metadata["format_version"], FORMAT_VERSION):
        _METADATA_MIGRATIONS[version](metadata)
    return metadata | {"format_version": FORMAT_VERSION}


def migrate_checkpoint_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Adds `score` to the metrics of a format 1 checkpoint, which was selected by validation."""
    return {"score": metrics["val_accuracy"]} | metrics


def migrate_results(results: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that a results.json from before format 4 may lack, with null values."""
    return results | {key: results.get(key) for key in _ADDED_RESULT_KEYS}


def migrate_diagnostics(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds an empty set of class means to the contents of an evidence.npz from before 0.3.1."""
    return {"class_means": np.zeros((0, 0)), "least_cosines": np.zeros(0)} | arrays

"""Standardizes and centres frozen features, and smooths the target's over a neighbour graph."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import scipy.sparse

from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM
from ssl_da.data.task import CHECK_POOL, Task
from ssl_da.inference.open_set import normalize_rows

# The frozen recipe's learning rate and weight decay are tuned for this mean feature norm.
_MEAN_FEATURE_NORM = 4.0
_MIN_SCALE = 1e-6
_RIDGE_PENALTY = 0.02
# Neighbours are searched within random blocks, so that time is linear in the number of images.
_BLOCK_SIZE = 8192
_MIN_NEIGHBOUR_COUNT, _MAX_NEIGHBOUR_COUNT = 2, 10
_MIN_CLASS_SIZE_PER_NEIGHBOUR = 4
_SELF_LOOP_WEIGHT = 1e-3
_PROPAGATION_STEPS = 20
_MAX_PROPAGATION_ALPHA = 0.85
_SKEW_RANGE = (0.4, 0.5)
"""The centring weight decreases linearly from 1 to 0 over this range of class skew."""
_COHERENCE_RANGE = (0.75, 0.85)
"""`alpha` increases linearly from 0 over this range of cosine similarity to neighbours' logits."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlignedFeatures:
    """The inputs of a frozen run, and the statistics that reproduce them at inference.

    Attributes:
      tables: float32 [N, 2, D] by pool name: each image's standardized features, and their
        smoothed version for teacher views.
      centre: float32 [D], subtracted at inference: the target's centre, or else the sources'.
      scale: The float32 scalar that inference then divides by.
    """

    tables: dict[str, np.ndarray]
    centre: np.ndarray
    scale: np.ndarray


def _select_nearest_neighbours(
    similarity: np.ndarray, neighbour_count: int
) -> scipy.sparse.csr_array:
    """Keeps the cubes of the `neighbour_count` largest similarities in each row."""
    neighbour_count = min(neighbour_count, len(similarity) - 1)
    columns = np.stack(
        [np.argpartition(-row, neighbour_count)[:neighbour_count] for row in similarity]
    )
    weights = np.take_along_axis(similarity, columns, 1).clip(0) ** 3
    row_starts = np.arange(len(similarity) + 1) * neighbour_count
    return scipy.sparse.csr_array((weights.ravel(), columns.ravel(), row_starts), similarity.shape)


def build_neighbour_graph(features: np.ndarray, neighbour_count: int) -> scipy.sparse.csr_array:
    """Builds a random walk over nearest neighbours by cosine similarity.

    Half of each row's mass is restricted to mutual neighbours, which preserves small classes.

    Args:
      features: [N, D].
      neighbour_count: The number of neighbours of each row. Mutual ones are among twice as many.

    Returns:
      A row-stochastic matrix [N, N].
    """
    directions = normalize_rows(features - features.mean(0))
    similarity = directions @ directions.T
    np.fill_diagonal(similarity, -2)  # Below every cosine.
    nearest = _select_nearest_neighbours(similarity, neighbour_count)
    candidates = _select_nearest_neighbours(similarity, 2 * neighbour_count)
    self_loops = _SELF_LOOP_WEIGHT * scipy.sparse.eye_array(len(features), dtype=np.float32)
    symmetric_edges = nearest + nearest.T + self_loops
    mutual_edges = candidates.minimum(candidates.T) + self_loops
    return scipy.sparse.csr_array(
        sum(edges / (2 * edges.sum(1)[:, None]) for edges in (symmetric_edges, mutual_edges))
    )


def propagate_values(graph: scipy.sparse.csr_array, values: np.ndarray, alpha: float) -> np.ndarray:
    """Applies label spreading (Zhou et al., 2004), which commutes with a linear head.

    Args:
      graph: A row-stochastic matrix [N, N].
      values: [N, D].
      alpha: The weight of the neighbours in each iteration, in [0, 1).

    Returns:
      The smoothed values, [N, D].
    """
    smoothed = values
    for _ in range(_PROPAGATION_STEPS):
        smoothed = alpha * (graph @ smoothed) + (1 - alpha) * values
    return smoothed


def _sum_by_class(features: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    ones = np.ones(len(labels), np.float32)
    coordinates = (labels, np.arange(len(labels)))
    return scipy.sparse.csr_array((ones, coordinates), (class_count, len(labels))) @ features


def _fit_linear_probe(features: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Returns the weights [D, C] of a class-balanced ridge regression."""
    class_sizes = np.maximum(np.bincount(labels, minlength=class_count), 1)
    weighted = features / (class_count * class_sizes[labels, None]).astype(np.float32)
    gram = weighted.T @ features + _RIDGE_PENALTY * np.eye(features.shape[1])
    return np.linalg.solve(gram, _sum_by_class(weighted, labels, class_count).T).astype(np.float32)


def _smooth_features(features: np.ndarray, probe: np.ndarray) -> np.ndarray:
    """Smooths `features`; less if neighbours' logits differ, as they then share only style."""
    smoothed = features.copy()
    order = np.random.default_rng(0).permutation(len(features))
    for rows in np.array_split(order, math.ceil(len(order) / _BLOCK_SIZE)):
        if len(rows) <= _MIN_NEIGHBOUR_COUNT:
            continue
        mean_class_size = len(rows) / probe.shape[1]
        neighbour_count = np.clip(
            mean_class_size / _MIN_CLASS_SIZE_PER_NEIGHBOUR,
            _MIN_NEIGHBOUR_COUNT,
            _MAX_NEIGHBOUR_COUNT,
        )
        graph = build_neighbour_graph(features[rows], int(neighbour_count))
        logits = features[rows] @ probe
        logits -= logits.mean(0)
        unit_logits, unit_neighbour_logits = normalize_rows(
            np.stack([logits.ravel(), (graph @ logits).ravel()])
        )
        coherence = unit_logits @ unit_neighbour_logits
        alpha = float(np.interp(coherence, _COHERENCE_RANGE, (0, _MAX_PROPAGATION_ALPHA)))
        smoothed[rows] = propagate_values(graph, features[rows], alpha)
    return smoothed


def _estimate_domain_offset(features: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Returns the domain's mean, or 0 if a few classes dominate it and so determine the mean."""
    class_count = logits.shape[1]
    fractions = np.bincount(logits.argmax(1), minlength=class_count) / len(logits)
    skew = np.sqrt(max(class_count * (fractions**2).sum() - 1, 0) / (class_count - 1))
    return features.mean(0) * float(np.interp(skew, _SKEW_RANGE, (1, 0)))


def _centre_sources(source_features: np.ndarray, task: Task) -> None:
    """Subtracts each source's mean residual from the class means, in place."""
    stream = task.streams[SOURCE_STREAM]
    labels, domains = stream.get_labels(), task.get_domains(stream)
    features = source_features[stream.indices]
    class_sizes = np.maximum(np.bincount(labels, minlength=len(task.classes)), 1)
    class_means = _sum_by_class(features, labels, len(task.classes)) / class_sizes[:, None]
    for domain in np.unique(domains):
        in_domain = domains == domain
        offset = (features[in_domain] - class_means[labels[in_domain]]).mean(0)
        source_features[task.pools[SOURCE_STREAM].domains == domain] -= offset


def standardize_features(
    features: Mapping[str, np.ndarray], centre: np.ndarray, scale: np.ndarray
) -> AlignedFeatures:
    """Applies known statistics, without centring or smoothing any domain.

    Args:
      features: [N, D] by pool name.
      centre: The vector to subtract, [D].
      scale: The scalar to divide by.

    Returns:
      The standardized features.
    """
    tables = {
        name: np.repeat(((values - centre) / scale).astype(np.float32)[:, None], 2, axis=1)
        for name, values in features.items()
    }
    return AlignedFeatures(tables=tables, centre=centre, scale=scale)


def align_features(
    features: Mapping[str, np.ndarray], task: Task, *, centre_domains: bool, is_adapting: bool
) -> AlignedFeatures:
    """Standardizes features, with statistics from the source and target streams only.

    Args:
      features: A frozen backbone's features [N, D], by pool name.
      task: The task, which must have sources.
      centre_domains: Whether to subtract an offset from each source and target domain.
      is_adapting: Whether the target stream may be used, to smooth and centre its domains.

    Returns:
      The aligned features.
    """
    source, class_count = task.streams[SOURCE_STREAM], len(task.classes)
    labels, train_features = source.get_labels(), features[SOURCE_STREAM][source.indices]
    class_sizes = np.bincount(labels)
    centre = _sum_by_class(train_features / class_sizes[labels, None], labels, class_count).mean(0)
    mean_norm = np.linalg.norm(train_features - centre, axis=1).mean()
    scale = np.array(max(mean_norm / _MEAN_FEATURE_NORM, _MIN_SCALE), np.float32)
    # In each table, index 0 of the second axis is the student's and index 1 the teacher's.
    tables = standardize_features(features, centre, scale).tables
    if centre_domains:
        _centre_sources(tables[SOURCE_STREAM][:, 0], task)
        tables[SOURCE_STREAM][:, 1] = tables[SOURCE_STREAM][:, 0]
    if is_adapting:
        probe = _fit_linear_probe(tables[SOURCE_STREAM][source.indices, 0], labels, class_count)
        target, table = task.streams[TARGET_STREAM], tables[TARGET_STREAM]
        stream_domains, pool_domains = task.get_domains(target), task.pools[TARGET_STREAM].domains
        for domain in np.unique(stream_domains):
            rows = target.indices[stream_domains == domain]
            table[rows, 1] = _smooth_features(table[rows, 0], probe)
            if not centre_domains:
                continue
            offset = _estimate_domain_offset(table[rows, 0], table[rows, 1] @ probe)
            table[pool_domains == domain] -= offset
            if len(task.test) and domain == pool_domains[0]:
                centre = centre + scale * offset
                if CHECK_POOL in tables:
                    tables[CHECK_POOL] -= offset
    return AlignedFeatures(tables=tables, centre=centre.astype(np.float32), scale=scale)

"""Splits the source images into training and validation sets."""

import collections
import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

_ROUNDING_TOLERANCE = 1e-9


def create_validation_mask(
    digests: Sequence[bytes], domains: np.ndarray, labels: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Selects floor(fraction * size) validation images of each domain, by seed and content.

    Duplicates stay in the same split, also across domains, and every class keeps at least one
    training image. A domain contributes fewer images if these constraints require it.

    Args:
      digests: The content hash of each image.
      domains: The domain index of each image, [N].
      labels: The class index of each image, [N].
      fraction: The fraction of each domain to hold out.
      seed: The seed of the run.

    Returns:
      A boolean mask [N] of the validation images.
    """
    domain_list, label_list = domains.tolist(), labels.tolist()
    remaining_quotas = {
        domain: int(fraction * size + _ROUNDING_TOLERANCE)
        for domain, size in collections.Counter(domain_list).items()
    }
    training_counts = collections.Counter(label_list)
    is_validation = np.zeros(len(digests), bool)
    sort_keys = [hashlib.sha256(b"%d:%b" % (seed, digest)).digest() for digest in digests]
    order = np.argsort(np.array(sort_keys, "S32"), kind="stable").tolist()
    for _, group in itertools.groupby(order, sort_keys.__getitem__):
        if not any(remaining_quotas.values()):
            break
        duplicates = list(group)
        if not remaining_quotas[domain_list[duplicates[0]]]:
            continue
        domain_counts = collections.Counter(domain_list[index] for index in duplicates)
        class_counts = collections.Counter(label_list[index] for index in duplicates)
        fits_quotas = all(
            count <= remaining_quotas[domain] for domain, count in domain_counts.items()
        )
        keeps_classes = all(count < training_counts[label] for label, count in class_counts.items())
        if fits_quotas and keeps_classes:
            is_validation[duplicates] = True
            training_counts.subtract(class_counts)
            for domain, count in domain_counts.items():
                remaining_quotas[domain] -= count
    return is_validation

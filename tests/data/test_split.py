"""Tests of the validation split."""

import numpy as np
import pytest

from ssl_da.data.split import create_validation_mask


@pytest.mark.parametrize("seed", range(10))
def test_split_is_seeded_per_domain_and_does_not_separate_duplicates(seed):
    content_ids = np.random.default_rng(seed).integers(400, size=345)
    digests = [b"%d" % content_id for content_id in content_ids]
    domains = np.repeat([0, 1, 2], [200, 100, 45])
    labels = content_ids % 5

    def create_mask(split_seed):
        return create_validation_mask(digests, domains, labels, fraction=0.1, seed=split_seed)

    mask = create_mask(seed)
    assert np.bincount(domains[mask]).tolist() == [20, 10, 4]
    assert set(content_ids[mask]).isdisjoint(content_ids[~mask])
    assert (mask == create_mask(seed)).all()
    assert (mask != create_mask(seed + 1)).any()


def test_split_leaves_one_training_image_per_class():
    # Classes 0 to 19 have one image each, and class 20 has 20.
    labels = np.arange(40).clip(max=20)
    digests = [b"%d" % index for index in range(40)]
    mask = create_validation_mask(digests, np.zeros_like(labels), labels, fraction=0.3, seed=0)
    assert labels[mask].tolist() == [20] * 12

"""Tests of the image stores and of the on-disk pixel cache."""

import numpy as np

from ssl_da.data import array_cache, store


def test_device_store_gathers_across_arrays():
    pixels = np.arange(60, dtype=np.uint8).reshape(5, 2, 2, 3)
    indices = np.array([4, 0, 4])
    device_store = store.create_device_store([pixels[:2], pixels[2:]])
    sharded_images = next(device_store([indices]))
    np.testing.assert_array_equal(sharded_images[0], pixels[indices])


def test_pixel_cache_enforces_size_limit_and_recomputes_truncated_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_DA_CACHE", str(tmp_path))
    monkeypatch.setattr(array_cache, "CACHE_LIMIT_BYTES", 2500)
    for key in ("0", "1", "2", "3"):
        array_cache.load_cached_pixels(key, lambda: np.zeros(1000, np.uint8))
    cache_files = list((tmp_path / "pixels").iterdir())
    assert len(cache_files) == 2
    for file in cache_files:
        file.write_bytes(file.read_bytes()[:300])
    assert array_cache.load_cached_pixels("3", lambda: np.ones(1000, np.uint8)).sum() == 1000

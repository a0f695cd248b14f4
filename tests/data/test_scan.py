"""Tests image hashing and validation, and the cache of their results."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import write_domain

from ssl_da import UserError
from ssl_da.data import decode, reader, scan
from ssl_da.data.domain import read_item_bytes
from ssl_da.data.inputs import Inputs
from ssl_da.data.store import open_stores
from ssl_da.data.task_builder import build_task


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """An empty scan cache with about four files per entry."""
    monkeypatch.setenv("SSL_DA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(scan, "_MEAN_CHUNK_SIZE", 4)
    return tmp_path / "cache" / "checked"


@pytest.fixture
def hashed_paths(monkeypatch):
    """The paths that `scan` has read in order to hash them."""
    paths = []

    def record_read(path):
        paths.append(path)
        return read_item_bytes(path)

    monkeypatch.setattr(scan, "read_item_bytes", record_read)
    return paths


def write_images(directory):
    write_domain(directory, 0, images_per_class=30)
    return sorted(str(path) for path in directory.rglob("*.png"))


def assert_digests_match_contents(paths):
    digests, errors = scan.compute_digests(paths, hash_pixels=False)
    assert not errors
    assert digests == [hashlib.sha256(Path(path).read_bytes()).digest() for path in paths]


def test_digests_are_cached_until_file_changes(
    tmp_path, cache_directory, hashed_paths, monkeypatch
):
    monkeypatch.setattr(scan, "_MIN_FILE_AGE_SECONDS", 0)
    monkeypatch.chdir(tmp_path)  # Relative paths make the chunk boundaries deterministic.
    paths = write_images(Path("data"))
    for _ in range(2):
        assert_digests_match_contents(paths)
    assert sorted(hashed_paths) == paths

    # Modify one file, preserving its size and mtime, and omit another.
    hashed_paths.clear()
    modified_path = Path(paths[40])
    stat = modified_path.stat()
    modified_path.write_bytes(b"x" * stat.st_size)
    os.utime(modified_path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert_digests_match_contents(paths[1:])
    assert str(modified_path) in hashed_paths
    assert len(hashed_paths) < len(paths) * 2 / 3

    # Truncated cache entries are ignored.
    for entry in cache_directory.iterdir():
        entry.write_bytes(entry.read_bytes()[:-40])
    assert_digests_match_contents(paths)


def test_recently_modified_files_are_not_cached(tmp_path, hashed_paths, monkeypatch):
    monkeypatch.setattr(scan, "_MIN_FILE_AGE_SECONDS", 1000)
    paths = write_images(tmp_path / "data")
    for _ in range(2):
        assert_digests_match_contents(paths)
    assert len(hashed_paths) == 2 * len(paths)


def test_cache_respects_size_limit(tmp_path, cache_directory, monkeypatch):
    monkeypatch.setattr(scan, "_MIN_FILE_AGE_SECONDS", 0)
    monkeypatch.setattr(scan, "CACHE_LIMIT_BYTES", 2000)
    scan.compute_digests(write_images(tmp_path / "data"))
    assert 0 < sum(entry.stat().st_size for entry in cache_directory.iterdir()) <= 2000


@pytest.mark.parametrize("budget_bytes", [0, 1e9], ids=["streaming", "resident"])
def test_all_domains_are_validated_before_training(tmp_path, budget_bytes, monkeypatch):
    domains = [write_domain(tmp_path / name, seed) for seed, name in enumerate(["a", "b", "c"])]
    corrupt_paths = [domain / "red" / f"{domain.name}.jpg" for domain in domains]
    for path in corrupt_paths:
        path.write_text(path.stem)

    def create_pipeline():
        task = build_task(
            Inputs(sources=domains[:2], target=domains[2]),
            labelled=True,
            adapt_to_target=True,
            validation_fraction=0.1,
            seed=0,
        )
        return open_stores(task.nonempty_pools, 18, budget_bytes, {})

    with pytest.raises(UserError, match=r"(?s)a\.jpg.*b\.jpg.*c\.jpg"):
        create_pipeline()

    for path in corrupt_paths:
        path.unlink()
    create_pipeline()
    for module in (decode, reader):
        monkeypatch.setattr(
            module, "decode_image", lambda *_: pytest.fail("Unexpected cache miss.")
        )
    create_pipeline()


@pytest.mark.parametrize("hash_pixels", [False, True])
def test_array_digest_follows_decoder_version(hash_pixels):
    pixels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    for version, expected in [(1, pixels > 128), (2, pixels)]:
        digests, _ = scan.compute_digests([pixels, expected.astype(np.uint8)], hash_pixels, version)
        assert digests[0] == digests[1]

"""A content-addressed disk cache for decoded images and frozen-backbone features."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from ssl_da.utils.cache import Cache

CACHE_LIMIT_BYTES = 10 * 2**30


def compute_cache_key(digests: Sequence[bytes], size: int, decoder_version: int) -> str:
    """Computes the key of an array from its inputs and the decoder version.

    Args:
      digests: The digests of the inputs, in order.
      size: The side length of the decoded images.
      decoder_version: The `version` of `decode_image`.

    Returns:
      A hexadecimal SHA-256 digest.
    """
    return hashlib.sha256(b"%d:%d:%b" % (decoder_version, size, b"".join(digests))).hexdigest()


def find_array(cache_name: str, key: str) -> np.ndarray | None:
    """Looks up a cached array.

    Args:
      cache_name: "pixels" or "features".
      key: A key from `compute_cache_key`.

    Returns:
      A read-only memory map, or None if the entry is missing or corrupt.
    """
    path = Cache(cache_name, CACHE_LIMIT_BYTES).find_entry(f"{key}.npy")
    if path is None:
        return None
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return None


def store_array(cache_name: str, key: str, array: np.ndarray) -> None:
    """Caches an array, evicting older entries if necessary.

    Args:
      cache_name: "pixels" or "features".
      key: A key from `compute_cache_key`.
      array: The array. It is not cached if it is larger than `CACHE_LIMIT_BYTES`.
    """
    if array.nbytes <= CACHE_LIMIT_BYTES:
        cache = Cache(cache_name, CACHE_LIMIT_BYTES)
        cache.evict_entries(reserved_bytes=array.nbytes)
        cache.store_entry(f"{key}.npy", lambda path: np.save(path, array))


def load_cached_pixels(key: str, decode_images: Callable[[], np.ndarray]) -> np.ndarray:
    """Loads decoded images from the cache, or decodes and caches them on a miss.

    Args:
      key: A key from `compute_cache_key`.
      decode_images: Returns the images.

    Returns:
      The images, uint8 [N, size, size, 3].
    """
    pixels = find_array("pixels", key)
    if pixels is None:
        pixels = decode_images()
        store_array("pixels", key, pixels)
    return pixels

"""Stores that serve decoded images or features by index. All stores yield the same batches."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import jax
import numpy as np

from ssl_da.data import scan
from ssl_da.data.array_cache import compute_cache_key, load_cached_pixels
from ssl_da.data.reader import SKIP_UNREADABLE_HINT, ImageReader, UnreadableImagesError
from ssl_da.data.task import Pool
from ssl_da.errors import UserError
from ssl_da.runtime import distributed, parallel
from ssl_da.runtime.platform import is_cpu
from ssl_da.utils.progress_bar import create_progress_bar

type Store = Callable[[Iterable[np.ndarray]], Iterator[jax.Array]]
"""Maps batches of this host's indices to sharded arrays [local devices, N, ...]."""
type DecodedDomains = dict[str, np.ndarray]
"""Decoded domains by cache key. A sweep passes them from one run to the next."""

_DECODE_BATCH_SIZE = 64
_RESIDENT_MEMORY_FRACTION = 0.25
_gather_rows = parallel.pmap(lambda table, indices: table.take(indices, 0, mode="clip"))


def get_resident_budget() -> int:
    """Returns the default size limit of resident data in bytes, the same on every host."""
    memory_stats = jax.local_devices()[0].memory_stats() or {}
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    device_bytes = memory_stats.get("bytes_limit") or host_bytes
    return int(min(distributed.all_gather_values(device_bytes)) * _RESIDENT_MEMORY_FRACTION)


def create_host_store(arrays: Sequence[np.ndarray]) -> Store:
    """Creates a store over the rows of host `arrays`, which may be memory-mapped."""
    end_offsets = np.cumsum([len(array) for array in arrays])

    def gather_rows(indices: np.ndarray) -> np.ndarray:
        if len(arrays) == 1:
            return arrays[0][indices]
        array_indices = np.searchsorted(end_offsets, indices, "right")
        offsets_from_end = indices - end_offsets[array_indices]
        locations = zip(array_indices, offsets_from_end, strict=True)
        return np.stack([arrays[array_index][offset] for array_index, offset in locations])

    return lambda batches: (parallel.shard(gather_rows(indices)) for indices in batches)


def create_device_store(arrays: Sequence[np.ndarray]) -> Store:
    """Creates a store over the rows of `arrays`, which are copied to every device."""
    table = parallel.replicate(np.concatenate(arrays))
    return lambda batches: (_gather_rows(table, parallel.shard(indices)) for indices in batches)


def create_resident_store(arrays: Sequence[np.ndarray]) -> Store:
    """Creates a host store on a CPU, and a device store on an accelerator."""
    return create_host_store(arrays) if is_cpu() else create_device_store(arrays)


def create_threaded_store(reader: ImageReader) -> Store:
    """Creates a store that decodes on demand, for inference. The caller checks `reader.errors`."""
    return lambda batches: map(parallel.shard, reader.iterate_with_threads(batches))


def create_streaming_store(reader: ImageReader) -> Store:
    """Creates a store that decodes on demand, for training. It raises on an unreadable image."""

    def iterate_images(batches: Iterable[np.ndarray]) -> Iterator[jax.Array]:
        for images in reader.iterate_training_batches(batches):
            reader.raise_errors()
            yield parallel.shard(images)

    return iterate_images


def _decode_images(reader: ImageReader, indices: np.ndarray) -> np.ndarray:
    pixels = np.empty((len(indices), reader.size, reader.size, 3), np.uint8)
    starts = range(0, len(indices), _DECODE_BATCH_SIZE)
    batches = reader.iterate_training_batches(
        indices[start : start + _DECODE_BATCH_SIZE] for start in starts
    )
    with create_progress_bar("Reading", total=len(indices)) as progress_bar:
        for start, images in zip(starts, batches, strict=True):
            pixels[start : start + _DECODE_BATCH_SIZE] = images
            progress_bar.update(len(images))
    reader.raise_errors()
    return pixels


def _open_resident_stores(
    pools: Mapping[str, Pool], size: int, decoded_domains: DecodedDomains
) -> dict[str, Store]:
    """Decodes and caches each domain separately. Each host decodes its own part of a domain."""
    readers = {
        name: ImageReader(pool.items, size, pool.decoder_version) for name, pool in pools.items()
    }
    loaders: dict[str, Callable[[], np.ndarray]] = {}
    cache_keys: dict[str, list[str]] = {name: [] for name in pools}
    for name, pool in pools.items():
        for indices in map(distributed.get_local_rows, pool.split_by_domain()):
            key = compute_cache_key(
                [pool.digests[index] for index in indices], size, pool.decoder_version
            )
            cache_keys[name].append(key)
            loaders[key] = functools.partial(_decode_images, readers[name], indices)
            if all(isinstance(pool.items[index], str) for index in indices):
                loaders[key] = functools.partial(load_cached_pixels, key, loaders[key])

    for key in decoded_domains.keys() - loaders.keys():
        del decoded_domains[key]
    for key, load_pixels in loaders.items():
        if key not in decoded_domains:
            # Continue after an error, so that a single message lists all unreadable images.
            with contextlib.suppress(UserError):
                decoded_domains[key] = load_pixels()
    local_errors = [error for reader in readers.values() for error in reader.get_error_messages()]
    errors_by_host = distributed.all_gather_values(local_errors)
    errors = [error for host_errors in errors_by_host for error in host_errors]
    if errors:
        raise UnreadableImagesError(errors, SKIP_UNREADABLE_HINT)

    stores = {}
    for name, keys in cache_keys.items():
        arrays = [distributed.all_gather_rows(decoded_domains[key]) for key in keys]
        stores[name] = create_resident_store(arrays)
    return stores


def check_decodable(pools: Iterable[Pool]) -> None:
    """Raises `UnreadableImagesError` if any image of `pools` cannot be decoded."""
    errors: list[str] = []
    for pool in pools:
        errors += scan.find_undecodable_images(
            pool.items, pool.digests, pool.decoder_version
        ).values()
    if errors:
        raise UnreadableImagesError(errors, SKIP_UNREADABLE_HINT)


def open_stores(
    pools: Mapping[str, Pool], size: int, budget_bytes: float, decoded_domains: DecodedDomains
) -> dict[str, Store]:
    """Opens an image store for each pool.

    Args:
      pools: Non-empty pools by name.
      size: The side length of the decoded images.
      budget_bytes: The stores are resident if all decoded images fit in this many bytes, and
        streaming otherwise.
      decoded_domains: Domains that an earlier run decoded. Updated to hold this run's domains.

    Returns:
      A store of uint8 images [size, size, 3] by pool name.

    Raises:
      UnreadableImagesError: If an image cannot be decoded.
    """
    image_count = sum(len(pool.items) for pool in pools.values())
    if image_count * size * size * 3 <= budget_bytes:
        return _open_resident_stores(pools, size, decoded_domains)
    decoded_domains.clear()
    check_decodable(pools.values())
    return {
        name: create_streaming_store(ImageReader(pool.items, size, pool.decoder_version))
        for name, pool in pools.items()
    }

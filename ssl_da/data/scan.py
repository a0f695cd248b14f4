"""Hashes and validates images in parallel before training, and caches the results."""

import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ssl_da.data import decode, reader
from ssl_da.data.domain import BenchmarkPath, Item, read_item_bytes
from ssl_da.data.intensity import convert_to_uint8
from ssl_da.runtime import distributed
from ssl_da.utils.cache import Cache
from ssl_da.utils.files import as_path, is_remote
from ssl_da.utils.progress_bar import create_progress_bar

CACHE_LIMIT_BYTES = 256 * 2**20
_DIGEST_BYTES = 32
_MEAN_CHUNK_SIZE = 256
_REMOTE_THREAD_COUNT = 32
_TRIAL_DECODE_SIZE = 8
# Timestamps have limited resolution, so a newer file could change again without updating them.
_MIN_FILE_AGE_SECONDS = 2

type ImageErrors = dict[int, str]
"""The error message of each unreadable image, by index."""


class _FileStat(NamedTuple):
    path: str
    size: int
    mtime: float
    ctime: float


def _split_into_chunks(items: Sequence[Item], indices: range) -> Iterator[range]:
    """Splits `indices` at boundaries from path hashes, so a new file invalidates one chunk."""
    start = indices.start
    for index in indices:
        item = items[index]
        if isinstance(item, str):
            is_boundary = hashlib.sha256(os.fsencode(item)).digest()[0] % _MEAN_CHUNK_SIZE == 0
        else:
            is_boundary = (index + 1) % _MEAN_CHUNK_SIZE == 0
        if is_boundary or index + 1 == indices.stop:
            yield range(start, index + 1)
            start = index + 1


def _load_chunk(cache: Cache, key: str) -> bytes | None:
    """Returns a chunk's cached output, or None if the entry is missing or truncated."""
    path = cache.find_entry(key)
    if path is None:
        return None
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    trailer = key.encode()
    return contents.removesuffix(trailer) if contents.endswith(trailer) else None


def _store_chunk(cache: Cache, key: str, output: bytes) -> None:
    """Caches a chunk's output, with the key as a trailer so that truncation is detectable."""
    cache.store_entry(key, lambda path: path.write_bytes(output + key.encode()))


def _scan_items(
    items: Sequence[Item],
    *,
    title: str,
    process_item: Callable[[Item], bytes],
    compute_chunk_key: Callable[[range], str | None],
    output_on_error: bytes = b"",
) -> tuple[bytes, ImageErrors]:
    """Applies a function to this host's items in parallel, with a cache entry per chunk.

    Args:
      items: The images of all hosts.
      title: The title of the progress bar.
      process_item: Returns the output for one image, or raises if it is unreadable.
      compute_chunk_key: Returns the cache key for a range of indices, or None to bypass the cache.
      output_on_error: The output for an unreadable image.

    Returns:
      The concatenated outputs of this host, and the errors of all hosts.
    """
    cache = Cache("checked", CACHE_LIMIT_BYTES)

    def process_chunk(chunk: range) -> tuple[bytes, ImageErrors]:
        key = compute_chunk_key(chunk)
        cached_output = _load_chunk(cache, key) if key else None
        if cached_output is not None:
            return cached_output, {}
        outputs = []
        errors = {}
        for index in chunk:
            try:
                outputs.append(process_item(items[index]))
            except Exception as error:  # Pillow raises many exception types for corrupt files.
                outputs.append(output_on_error)
                errors[index] = reader.describe_error(items[index], index, error)
        output = b"".join(outputs)
        if key and not errors:
            _store_chunk(cache, key, output)
        return output, errors

    local_indices = distributed.get_local_rows(np.arange(len(items)))
    index_range = range(local_indices[0], local_indices[-1] + 1) if len(local_indices) else range(0)
    chunks = list(_split_into_chunks(items, index_range))
    has_remote_items = any(isinstance(item, str) and is_remote(item) for item in items)
    executor = ThreadPoolExecutor(_REMOTE_THREAD_COUNT if has_remote_items else reader.THREAD_COUNT)
    local_outputs = []
    local_errors: list[tuple[int, str]] = []
    try:
        with create_progress_bar(title, total=len(local_indices)) as progress_bar:
            results = executor.map(process_chunk, chunks)
            for chunk, (chunk_output, chunk_errors) in zip(chunks, results, strict=True):
                local_outputs.append(chunk_output)
                local_errors.extend(chunk_errors.items())
                progress_bar.update(len(chunk))
    finally:
        executor.shutdown(cancel_futures=True)
    cache.evict_entries()
    all_errors: ImageErrors = {}
    for host_errors in distributed.all_gather_values(local_errors):
        all_errors.update(host_errors)
    return b"".join(local_outputs), all_errors


def _stat_file(path: str) -> _FileStat:
    if is_remote(path):
        metadata = vars(as_path(path).stat())
        return _FileStat(path, metadata["length"], metadata["mtime"], metadata["mtime"])
    stat = os.stat(path)  # noqa: PTH116 (constructing a Path per file would double the time)
    return _FileStat(path, stat.st_size, stat.st_mtime, stat.st_ctime)


def _get_type_names(items: Sequence[Item]) -> list[str]:
    """Returns the item types for a cache key. A `BenchmarkPath` is read differently from a str."""
    return sorted({type(item).__name__ for item in items})


def _compute_stat_key(
    items: Sequence[Item], pixel_version: int | None, working_directory: str
) -> str | None:
    """Derives a cache key from file metadata. Returns None if that cannot detect every change."""
    paths = [item for item in items if isinstance(item, str)]
    if len(paths) < len(items):
        return None
    try:
        stats = [_stat_file(path) for path in paths]
    except (OSError, ValueError):
        return None
    if max(stat.ctime for stat in stats) > time.time() - _MIN_FILE_AGE_SECONDS:
        return None
    has_relative_paths = any(not path.startswith(("/", "gs://")) for path in paths)
    key_fields = (
        working_directory if has_relative_paths else False,
        [pixel_version or False, _get_type_names(paths)],
        [tuple(stat) for stat in stats],
    )
    return hashlib.sha256(ascii(key_fields).encode()).hexdigest()


def _hash_pixels(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).digest()


def _compute_digest(item: Item, hash_pixels: bool, decoder_version: int) -> bytes:
    if hash_pixels and not isinstance(item, BenchmarkPath):
        pixels = decode.decode_lossless_pixels(item, decoder_version)
        if pixels is not None:
            return _hash_pixels(pixels)
    if isinstance(item, np.ndarray):
        return _hash_pixels(convert_to_uint8(item, decoder_version))
    return hashlib.sha256(read_item_bytes(item)).digest()


def compute_digests(
    items: Sequence[Item], hash_pixels: bool = True, decoder_version: int = decode.VERSION
) -> tuple[list[bytes], ImageErrors]:
    """Computes the SHA-256 digest of each image. Every host must call it with the same items.

    Digests are cached, and recomputed when a file's size or timestamps change.

    Args:
      items: The images.
      hash_pixels: Whether to hash the pixels of lossless formats, so that converting between
        them does not affect a run. JPEGs and benchmark files are always hashed as encoded bytes.
      decoder_version: The `version` of `decode_image`.

    Returns:
      A 32-byte digest for each image, which is all zeros if it is unreadable, and the errors.
    """
    working_directory = os.getcwd()  # noqa: PTH109
    pixel_version = decoder_version if hash_pixels else None

    def compute_chunk_key(chunk: range) -> str | None:
        return _compute_stat_key(
            [items[index] for index in chunk], pixel_version, working_directory
        )

    local_bytes, errors = _scan_items(
        items,
        title="Hashing",
        process_item=functools.partial(
            _compute_digest, hash_pixels=hash_pixels, decoder_version=decoder_version
        ),
        compute_chunk_key=compute_chunk_key,
        output_on_error=bytes(_DIGEST_BYTES),
    )
    all_bytes = distributed.all_gather_rows(np.frombuffer(local_bytes, np.uint8)).tobytes()
    offsets = range(0, len(all_bytes), _DIGEST_BYTES)
    return [all_bytes[offset : offset + _DIGEST_BYTES] for offset in offsets], errors


def find_undecodable_images(
    items: Sequence[Item], digests: Sequence[bytes], decoder_version: int = decode.VERSION
) -> ImageErrors:
    """Decodes every image once, to detect errors that would otherwise interrupt streaming.

    Args:
      items: The images.
      digests: Their digests from `compute_digests`, under which successful results are cached.
      decoder_version: The `version` of `decode_image`.

    Returns:
      The error message of each image that cannot be decoded, by index.
    """

    def check_decodable(item: Item) -> bytes:
        decode.decode_image(item, _TRIAL_DECODE_SIZE, decoder_version)
        return b""

    def compute_chunk_key(chunk: range) -> str:
        type_names = _get_type_names([items[index] for index in chunk])
        prefix = f"decodable:{decoder_version}:{type_names}".encode()
        return hashlib.sha256(prefix + b"".join(digests[chunk.start : chunk.stop])).hexdigest()

    _, errors = _scan_items(
        items, title="Checking", process_item=check_decodable, compute_chunk_key=compute_chunk_key
    )
    return errors


def validate_images(
    items: Sequence[Item], hash_pixels: bool = True, decoder_version: int = decode.VERSION
) -> tuple[list[bytes], ImageErrors]:
    """Hashes and decodes every image.

    Args:
      items: The images.
      hash_pixels: See `compute_digests`.
      decoder_version: The `version` of `decode_image`.

    Returns:
      The digests, and the errors of both passes in index order.
    """
    digests, read_errors = compute_digests(items, hash_pixels, decoder_version)
    errors = find_undecodable_images(items, digests, decoder_version) | read_errors
    return digests, dict(sorted(errors.items()))

"""On-disk caches of recomputable data. I/O errors are ignored and result in cache misses."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from ssl_da.utils.files import write_atomically


def get_cache_directory(name: str) -> Path | None:
    """Creates a subdirectory of the user's cache that only its owner can access.

    Args:
      name: The name of the subdirectory of `$SSL_DA_CACHE` or the platform's cache directory.

    Returns:
      The subdirectory, or None if it is not writable.
    """
    root = Path(os.environ.get("SSL_DA_CACHE") or platformdirs.user_cache_dir("ssl-da"))
    directory = root / name
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK) else None


class Cache:
    """An LRU cache with one file per entry. Writes are atomic, so processes can share it.

    Args:
      name: The name of the cache's subdirectory.
      limit_bytes: The total size to which `evict_entries` reduces the cache.
    """

    def __init__(self, name: str, limit_bytes: int) -> None:
        self._directory = get_cache_directory(name)
        self._limit_bytes = limit_bytes

    def find_entry(self, key: str) -> Path | None:
        """Returns the path of an entry and marks it as recently used, or None on a miss."""
        if self._directory is None:
            return None
        path = self._directory / key
        try:
            os.utime(path)
        except OSError:
            return None
        return path

    def store_entry(self, key: str, write_file: Callable[[Path], object]) -> None:
        """Creates or replaces an entry.

        Args:
          key: The entry's file name.
          write_file: Writes the entry's contents to the path that it receives.
        """
        if self._directory is None:
            return
        with contextlib.suppress(OSError), write_atomically(self._directory / key) as temp_path:
            write_file(temp_path)

    def evict_entries(self, reserved_bytes: int = 0) -> None:
        """Deletes the least recently used entries until `reserved_bytes` fit within the limit."""
        if self._directory is None:
            return
        with contextlib.suppress(OSError):
            stats = {path: path.stat() for path in self._directory.iterdir()}
            used_bytes = sum(stat.st_size for stat in stats.values())
            for path in sorted(stats, key=lambda path: stats[path].st_mtime):
                if used_bytes + reserved_bytes <= self._limit_bytes:
                    break
                path.unlink()
                used_bytes -= stats[path].st_size

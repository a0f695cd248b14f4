"""Excludes other processes from a workdir. A lock expires when its process dies."""

import contextlib
import errno
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Generator
from pathlib import Path
from typing import Any

import filelock

from ssl_da.errors import UserError
from ssl_da.utils.files import is_remote

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 10.0
_TIMEOUT_HEARTBEATS = 3
_CONTENTION_HEARTBEATS = 0.2
# Lustre without the flock option, NFS without a lock daemon, FUSE, and Linux's internal ENOTSUPP.
_NO_FLOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)


def _create_locked_error(lock_file: object) -> UserError:
    return UserError(f"Another process is training in '{str(lock_file).rpartition('/')[0]}'.")


@contextlib.contextmanager
def acquire_lease(url: str, heartbeat_seconds: float = _HEARTBEAT_SECONDS) -> Generator[None]:
    """Holds a lease on a file system that has no locks.

    The holder rewrites the file at each heartbeat. A file that stays unchanged has expired.

    Args:
      url: The `gs://` URL or the local path of the lease file.
      heartbeat_seconds: The interval between rewrites.

    Raises:
      UserError: If a live process holds the lease.
    """
    import fsspec

    # `url_to_fs` would parse "::" in a local path as a chain of URLs.
    file_system, path = (
        fsspec.core.url_to_fs(url) if is_remote(url) else (fsspec.filesystem("file"), url)
    )

    def read_lease() -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return file_system.cat_file(path)
        return None

    previous_lease = read_lease()
    if previous_lease is not None:  # A local file is empty during a rewrite.
        timeout_seconds = _TIMEOUT_HEARTBEATS * heartbeat_seconds
        logger.info("Waiting %.0f s for the workdir's lease to expire.", timeout_seconds)
        time.sleep(timeout_seconds)
        if read_lease() not in (previous_lease, None):
            raise _create_locked_error(url)
    token = uuid.uuid4().hex.encode()
    file_system.pipe_file(path, token)
    # If two processes start together, the last writer acquires the lease.
    time.sleep(_CONTENTION_HEARTBEATS * heartbeat_seconds)
    if read_lease() != token:
        raise _create_locked_error(url)
    released = threading.Event()

    def send_heartbeats() -> None:
        for heartbeat_count in itertools.count():
            if released.wait(heartbeat_seconds):
                return
            with contextlib.suppress(Exception):  # The next heartbeat retries.
                file_system.pipe_file(path, b"%b:%d" % (token, heartbeat_count))

    heartbeat_thread = threading.Thread(target=send_heartbeats, name="ssl-da lease", daemon=True)
    heartbeat_thread.start()
    try:
        yield
    finally:
        released.set()
        heartbeat_thread.join()
        with contextlib.suppress(FileNotFoundError):
            file_system.rm_file(path)


def acquire_lock(lock_file: Path) -> contextlib.AbstractContextManager[Any]:
    """Locks a workdir with `flock`, or with a lease if its file system has no `flock`.

    Args:
      lock_file: A local or remote file in the workdir.

    Returns:
      A context manager that holds the lock.

    Raises:
      UserError: If a live process holds the lock.
    """
    if is_remote(lock_file):
        return acquire_lease(str(lock_file))
    try:
        # filelock's fallback, a marker file, does not expire if its holder was on another host.
        return filelock.FileLock(lock_file, fallback_to_soft=False).acquire(timeout=0)
    except filelock.Timeout:
        raise _create_locked_error(lock_file) from None
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
    # The failed attempt may have created `lock_file`, which would count as a held lease.
    return acquire_lease(str(lock_file.with_name(".lease")), _HEARTBEAT_SECONDS)

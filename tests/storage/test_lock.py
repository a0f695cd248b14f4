"""Tests of the lease that locks a workdir on a file system without `flock`."""

import errno
import threading
from unittest import mock

import pytest

from ssl_da import UserError
from ssl_da.storage import lock


def test_lease_is_exclusive_and_cleans_up_on_release(tmp_path):
    lock_file = tmp_path / ".lock"
    with lock.acquire_lease(str(lock_file), heartbeat_seconds=0.2):
        second_lease = lock.acquire_lease(str(lock_file), heartbeat_seconds=0.2)
        with pytest.raises(UserError, match="Another process"):
            second_lease.__enter__()
    assert not lock_file.exists()
    assert "ssl-da lease" not in [thread.name for thread in threading.enumerate()]


def test_stale_lease_is_replaced(tmp_path):
    lock_file = tmp_path / ".lock"
    lock_file.write_text("stale token")
    with lock.acquire_lease(str(lock_file), heartbeat_seconds=0.05):
        assert lock_file.read_text() != "stale token"


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK])
def test_lock_without_flock_expires_only_if_holder_is_dead(tmp_path, monkeypatch, error_code):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(error_code, "No flock")))
    monkeypatch.setattr(lock, "_HEARTBEAT_SECONDS", 0.2)
    lock_file = tmp_path / ".lock"
    lock_file.write_text("12345\ndead-node\n")  # The marker of filelock's fallback.
    (tmp_path / ".lease").write_text("stale token")
    with lock.acquire_lock(lock_file), pytest.raises(UserError, match="Another process"):
        lock.acquire_lock(lock_file).__enter__()
    assert not (tmp_path / ".lease").exists()

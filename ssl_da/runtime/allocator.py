"""Tunes glibc's allocator for XLA on the CPU.

XLA allocates scratch memory, often gigabytes, for every call. By default glibc maps and unmaps a
block of that size each time, and the resulting page faults take a third of a step or more.
"""

import contextlib
import ctypes
import mmap
import platform
import threading
from collections.abc import Generator
from pathlib import Path

from ssl_da.runtime.platform import is_cpu

# Parameters of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
# The values that glibc's dynamic tuning converges to.
_DEFAULT_OPTIONS = {_M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_MMAP_MAX: 65536}
# Disables heap trimming and allocation by `mmap`.
_RETAIN_OPTIONS = {_M_TRIM_THRESHOLD: -1, _M_MMAP_MAX: 0}
_TRIM_AFTER_GROWTH_BYTES = 512 << 20
_POLL_SECONDS = 0.1
_HEAP_GAP_BYTES = 512 << 20


def _read_private_bytes() -> int:
    _, resident_pages, shared_pages, *_ = Path("/proc/self/statm").read_text().split()
    return (int(resident_pages) - int(shared_pages)) * mmap.PAGESIZE


def _trim_heap_on_growth(libc: ctypes.CDLL, stop_event: threading.Event) -> None:
    """Releases the old pages of the scratch block when it moves to a new address.

    Resident memory grows while the new block is in use, so any memory free at that time is unused.
    """
    baseline_bytes = _read_private_bytes()
    while not stop_event.wait(_POLL_SECONDS):
        if _read_private_bytes() > baseline_bytes + _TRIM_AFTER_GROWTH_BYTES:
            libc.malloc_trim(0)
            baseline_bytes = _read_private_bytes()


def _reserve_heap_gap(libc: ctypes.CDLL) -> ctypes.c_void_p:
    """Leaves a free region for small allocations, and returns the guard block that follows it.

    Otherwise a batch fragments the freed scratch block, which then has to move. The guard is as
    large as the gap so that it is allocated directly after it; its pages are never accessed.
    """
    libc.malloc.argtypes = [ctypes.c_size_t]
    libc.malloc.restype = ctypes.c_void_p
    gap = ctypes.c_void_p(libc.malloc(_HEAP_GAP_BYTES))
    guard_block = ctypes.c_void_p(libc.malloc(_HEAP_GAP_BYTES))
    libc.free(gap)
    return guard_block


def _set_malloc_options(libc: ctypes.CDLL, options: dict[int, int]) -> None:
    for parameter, value in options.items():
        libc.mallopt(parameter, value)


@contextlib.contextmanager
def retain_scratch_memory() -> Generator[None]:
    """Retains freed memory in the main thread's heap, and releases it on exit from the context.

    It has no effect on an accelerator, or with a C library other than glibc.
    """
    if platform.libc_ver()[0] != "glibc" or not is_cpu():
        yield
        return
    libc = ctypes.CDLL(None)
    stop_event = threading.Event()
    threading.Thread(
        target=_trim_heap_on_growth, args=(libc, stop_event), name="ssl-da heap", daemon=True
    ).start()
    _set_malloc_options(libc, _RETAIN_OPTIONS)
    guard_block = _reserve_heap_gap(libc)
    try:
        yield
    finally:
        stop_event.set()
        libc.free(guard_block)
        _set_malloc_options(libc, _DEFAULT_OPTIONS)
        libc.malloc_trim(0)

import platform
import subprocess
import sys

import pytest

# Simulates training steps: the results outlive the scratch block, and the next batch follows it.
SCRIPT = """
import numpy as np
from ssl_da.runtime import allocator

live_arrays = []
with allocator.retain_scratch_memory():
    for _ in range(4):
        scratch = np.empty(1 << 30, np.uint8)
        print(scratch.ctypes.data)
        live_arrays.append(np.empty(40 << 20, np.uint8))
        del scratch
        live_arrays.append(np.empty(20 << 20, np.uint8))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_scratch_address_is_constant_across_steps():
    # Uses a new process, because earlier tests fragment the heap of this one.
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    first_address, *later_addresses = process.stdout.split()
    assert later_addresses == [first_address] * 3

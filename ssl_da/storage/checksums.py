"""Checksums of stored weights. Neither safetensors nor Orbax detects altered tensor bytes."""

import zlib
from typing import Any

import jax
import numpy as np

from ssl_da.errors import UserError


def compute_checksum(tree: Any) -> int:
    """Returns the CRC-32 of the paths, dtypes, shapes and values of the arrays in `tree`.

    A named tuple and a dictionary with the same fields have the same checksum.
    """
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.ravel().view(np.uint8).data, checksum)
    return checksum


def verify_checksum(tree: Any, stored_checksum: object, path: object, *, required: bool) -> None:
    """Checks arrays against the checksum that was stored with them.

    Args:
      tree: The arrays that were read.
      stored_checksum: The checksum that was read, or None if there is none.
      path: The file or directory of the arrays, for the error message.
      required: Whether a missing checksum is an error.

    Raises:
      UserError: If the checksum differs, or is required and missing.
    """
    if stored_checksum is None:
        if not required:
            return
        cause = "its checksum is missing"
    elif (checksum := compute_checksum(tree)) != stored_checksum:
        cause = f"expected the checksum {stored_checksum}, got {checksum}"
    else:
        return
    raise UserError(
        f"'{path}' is corrupt: {cause}. Restore it from an intact copy, or train again in "
        "another workdir."
    )

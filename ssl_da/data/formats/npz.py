"""Reads a .npz file of images and optional labels."""

from pathlib import Path

import numpy as np

from ssl_da.data.domain import Domain
from ssl_da.data.formats.in_memory import read_images
from ssl_da.errors import UserError, format_list


def read_npz(path: Path) -> Domain:
    """Reads the arrays `images` and, if present, `labels`.

    Args:
      path: A local or remote file.

    Returns:
      The domain.

    Raises:
      UserError: If the file is corrupt, or its arrays are missing, pickled or invalid.
    """
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as arrays:
                names, images, labels = arrays.files, arrays.get("images"), arrays.get("labels")
        except Exception as error:  # zipfile, zlib and NumPy each raise several exception types.
            raise UserError(
                f"'{path}' must be an intact .npz file without pickled objects; reading it failed "
                f"with '{error}'. Copy it again, or save numeric or string arrays with numpy.savez."
            ) from error
    if not isinstance(images, np.ndarray):
        raise UserError(
            f"'{path}' must contain the array 'images', and optionally 'labels'; got "
            f"{format_list(names) or 'no arrays'}."
        )
    return read_images(str(path), images, labels)

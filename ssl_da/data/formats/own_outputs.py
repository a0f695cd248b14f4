"""Recognizes the files that ssl-da writes, so that a directory of images may contain them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ssl_da.utils.files import as_path, is_remote

OVERLAY_SUFFIX = ".cam.png"
# The title identifies a contact sheet. It is stored in a text chunk near the start of the file.
CONTACT_SHEET_TITLE = "ssl-da contact sheet"
_TITLE_SEARCH_BYTES = 200

# A workdir may also be a directory of the user's images, so only these entries are excluded.
_OUTPUT_NAMES_BY_METADATA_FILENAME = {
    "run.json": ("checkpoints", "tensorboard", "class_weights.png", "graph.png"),
    "ssl-da.json": ("variables", "assets"),
}
_METADATA_PATTERN = re.compile(rb'\{\s*"format_version"')
_METADATA_SEARCH_BYTES = 64
_DEMO_FIGURE_PATTERN = re.compile(r"demo_seed\d+\.png")
# Predictions, features, reports and a sweep's selection; a workdir's lock; a sweep's workdir.
_OUTPUT_MARKER_PATTERN = re.compile(r".*\.(csv|npz|html|json|lock|lease)|seed\d+")

type Entry = os.DirEntry[str] | Path


def _read_header(path: str, byte_count: int) -> bytes:
    """Returns the first bytes of a file, or none if it is unreadable."""
    try:
        with as_path(path).open("rb") if is_remote(path) else open(path, "rb", 0) as file:  # noqa: PTH123
            return file.read(byte_count)
    except OSError:
        return b""


def is_contact_sheet(path: str | Path) -> bool:
    """Returns whether `path` is a file that `ssl-da check` wrote."""
    return CONTACT_SHEET_TITLE.encode() in _read_header(os.fspath(path), _TITLE_SEARCH_BYTES)


def _is_output_image(name: str, entry: Entry) -> bool:
    name = name.lower()
    if not name.endswith(".png"):
        return False
    if name.endswith(OVERLAY_SUFFIX) or _DEMO_FIGURE_PATTERN.fullmatch(name):
        return True
    path = os.fspath(entry)
    # A request for every remote PNG file would make listing a bucket take hours.
    return ("sheet" in name or not is_remote(path)) and entry.is_file() and is_contact_sheet(path)


def find_output_names(entries: Mapping[str, Entry]) -> set[str]:
    """Finds the images and subdirectories that ssl-da wrote to a directory.

    Args:
      entries: The directory's entries, by name.

    Returns:
      The names of overlays, contact sheets, figures, and subdirectories of workdirs and exports.
    """
    names = {name for name, entry in entries.items() if _is_output_image(name, entry)}
    for filename, output_names in _OUTPUT_NAMES_BY_METADATA_FILENAME.items():
        if filename in entries and entries[filename].is_file():
            header = _read_header(os.fspath(entries[filename]), _METADATA_SEARCH_BYTES)
            if _METADATA_PATTERN.match(header):
                names.update(entries.keys() & output_names)
    return names


def is_output_marker(name: str) -> bool:
    """Returns whether an entry's name shows that a directory without images is for outputs."""
    return _OUTPUT_MARKER_PATTERN.fullmatch(name) is not None

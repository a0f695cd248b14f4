"""Reads a directory of images, either flat or with a subdirectory per class."""

import collections
import dataclasses
import io
import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from PIL import Image

from ssl_da.data.decode import FORMATS
from ssl_da.data.domain import Domain, read_item_bytes
from ssl_da.data.formats import masks, own_outputs
from ssl_da.data.formats.own_outputs import Entry
from ssl_da.errors import format_list
from ssl_da.utils.files import as_path, is_remote
from ssl_da.utils.progress_bar import create_progress_bar

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
    ".heif",
)
# These count as images so that they are reported as unreadable instead of being skipped.
_UNSUPPORTED_IMAGE_SUFFIXES = (".jxl", ".dng", ".cr2", ".nef", ".arw")
_IGNORED_NAMES = ("", "__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")

type _Components = tuple[str, ...]


def is_ignored(name: str) -> bool:
    """Returns whether a file or directory name is hidden or belongs to the operating system."""
    return name.startswith(".") or name.lower() in _IGNORED_NAMES


def is_image(path: str) -> bool:
    """Returns whether a file has the suffix or the header of an image."""
    if path.lower().endswith(IMAGE_SUFFIXES + _UNSUPPORTED_IMAGE_SUFFIXES):
        return True
    try:
        source = io.BytesIO(read_item_bytes(path)) if is_remote(path) else path
        with Image.open(source, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


@dataclasses.dataclass
class _Listing:
    """The contents of a directory tree.

    Attributes:
      images: For each image in sorted order, the components of its relative path.
      other_paths: The files that are not images.
      directories: The components of each directory's relative path.
      non_class_directories: Those of `directories` that contain ssl-da's outputs or masks.
    """

    images: dict[str, _Components] = dataclasses.field(default_factory=dict)
    other_paths: list[str] = dataclasses.field(default_factory=list)
    directories: set[_Components] = dataclasses.field(default_factory=set)
    non_class_directories: set[_Components] = dataclasses.field(default_factory=set)


def _walk_files(
    directory: Entry, components: _Components, ancestors: frozenset[str], listing: _Listing
) -> Iterator[tuple[str, _Components]]:
    """Yields the user's files in sorted order, following symlinks except those to `ancestors`."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    iterator = as_path(directory).iterdir() if is_remote(directory) else os.scandir(directory)
    entries: dict[str, Entry] = {entry.name: entry for entry in iterator}
    output_names = own_outputs.find_output_names(entries)
    listing.directories.add(components)
    if output_names or any(map(own_outputs.is_output_marker, entries)):
        listing.non_class_directories.add(components)
    for name in sorted(entries.keys() - output_names):
        if is_ignored(name):
            continue
        entry = entries[name]
        if entry.is_dir():
            yield from _walk_files(entry, (*components, name), ancestors | {real_path}, listing)
        else:
            yield os.fspath(entry), (*components, name)


def _list_images(directory: Path) -> _Listing:
    listing = _Listing()
    with create_progress_bar("Listing", unit="file") as progress_bar:
        for path, components in _walk_files(directory, (), frozenset(), listing):
            progress_bar.update()
            if is_image(path):
                listing.images[path] = components
            else:
                listing.other_paths.append(path)
    if listing.other_paths:
        logger.info(
            "Skipped files that are not images: %s", format_list(listing.other_paths, limit=3)
        )
    mask_paths = sorted(masks.find_masks(listing.images))
    if mask_paths:
        logger.warning("Skipped segmentation masks: %s", format_list(mask_paths, limit=3))
    listing.non_class_directories.update(listing.images.pop(path)[:-1] for path in mask_paths)
    return listing


def _count_wrapper_levels(images: Collection[_Components]) -> int:
    """Counts the leading `images` directories that contain every image."""
    # Office-31 has this layout. With `images` as the only class, accuracy would always be 100%.
    depth = 0
    while True:
        names = {path[depth] if len(path) > depth + 1 else "" for path in images}
        if len(names) != 1 or names.pop().lower() != "images":
            return depth
        depth += 1


def read_directory(directory: Path) -> Domain:
    """Lists the images in a directory recursively, without masks and ssl-da's own outputs.

    Args:
      directory: A local or remote directory.

    Returns:
      A domain in which each image's label is the name of its top-level subdirectory, or None if
      it is directly in `directory`.

    Raises:
      UserError: If the directory contains no images.
    """
    listing = _list_images(directory)
    depth = _count_wrapper_levels(listing.images.values())
    wrapper = next(iter(listing.images.values()), ())[:depth]

    def get_top_level_names(paths: set[_Components]) -> set[str]:
        return {path[depth] for path in paths if len(path) > depth and path[:depth] == wrapper}

    image_directories = {path[depth:-1] for path in listing.images.values()}
    subdirectories: dict[str, set[str]] = collections.defaultdict(set)
    for components in image_directories - {()}:
        subdirectories[components[0]].update(components[1:2])
    is_nested = subdirectories and all(len(components) > 1 for components in image_directories)
    class_names = get_top_level_names(listing.directories)
    class_names -= get_top_level_names(listing.non_class_directories)
    return Domain(
        name=str(directory),
        items=list(listing.images),
        labels=[path[depth] if len(path) > depth + 1 else None for path in listing.images.values()],
        empty_directories=sorted(class_names - subdirectories.keys()),
        shared_subdirectories=sorted(
            set.intersection(*subdirectories.values()) if is_nested else ()
        ),
        subdirectories={name: sorted(names) for name, names in sorted(subdirectories.items())},
    )

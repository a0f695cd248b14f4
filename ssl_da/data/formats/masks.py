"""Detects the segmentation masks that are stored beside the images of a directory.

A name alone is inconclusive, because `mask` can be a class. It only selects candidates, which are
classified in groups by their pixels and by whether they correspond to other images.
"""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ssl_da.data import decode

_MASK_WORDS = (
    "masks?|segs?|segmentations?|segmentation_?(?:class|object)|gt|ground[ _-]?truths?|labels?"
    "|annotations?|trimaps?|mattes?"
)
_IMAGE_WORDS = "images?|imgs?|jpegimages|sat|rgb|raw|input|orig|original"
_SEPARATOR = "[ ._-]"
_MASK_DIRECTORY_PATTERN = re.compile(f"(.*{_SEPARATOR})?({_MASK_WORDS})({_SEPARATOR}.*)?")
_IMAGE_DIRECTORY_PATTERN = re.compile("images?|imgs?|jpegimages")
_MASK_AFFIX_PATTERN = re.compile(
    rf"{_SEPARATOR}({_MASK_WORDS})({_SEPARATOR}?\d{{1,2}})?$|^({_MASK_WORDS}){_SEPARATOR}?(?![a-z])"
    rf"|^({_MASK_WORDS}){_SEPARATOR}"
)
_IMAGE_AFFIX_PATTERN = re.compile(f"{_SEPARATOR}({_IMAGE_WORDS})$|^({_IMAGE_WORDS}){_SEPARATOR}?")
_NEGATED_CLASS_PATTERN = re.compile(f"(no|non|not|without){_SEPARATOR}?({_MASK_WORDS})")

_SAMPLE_COUNT = 8
_GRID_SIZE = 64
_MAX_JPEG_SIZE = 512
# In a mask, a few values cover nearly all pixels. The rest are soft edges and JPEG artefacts.
_MAX_VALUE_COUNT = 16
_MIN_COVERED_FRACTION = 0.9
_MIN_PAIRED_FRACTION = 0.5

type _Components = Sequence[str]
"""The lower-case components of a path, relative to the domain's directory."""


def _has_few_values(path: str) -> bool | None:
    """Returns whether an image has the pixels of a mask, or None if it is unreadable."""
    try:
        pixels = decode.decode_lossless_pixels(path)  # Resizing would blend a mask's values.
        if pixels is None:
            pixels = decode.decode_image(path, min(_MAX_JPEG_SIZE, *decode.read_dimensions(path)))
    except Exception:  # Pillow raises many exception types. The scan reports unreadable files.
        return None
    row_step, column_step = (length // _GRID_SIZE + 1 for length in pixels.shape[:2])
    grid = pixels[::row_step, ::column_step].reshape(-1, 3)
    _, counts = np.unique(grid, axis=0, return_counts=True)
    return bool(np.sort(counts)[-_MAX_VALUE_COUNT:].sum() >= _MIN_COVERED_FRACTION * counts.sum())


def _have_mask_pixels(paths: Sequence[str]) -> bool:
    """Returns whether most of an evenly spaced sample of `paths` have the pixels of masks."""
    sample = paths[:: len(paths) // _SAMPLE_COUNT + 1]
    votes = collections.Counter(map(_has_few_values, sample))
    return votes[True] > votes[False]


def _get_stem(components: _Components) -> str:
    return components[-1].rpartition(".")[0] or components[-1]


def _get_class_directory(components: _Components) -> str:
    return components[0] if len(components) > 1 else ""


class _ImageStemIndex:
    """The images that masks may belong to."""

    def __init__(self, files: Mapping[str, _Components]) -> None:
        self.paths = list(files)
        self._stems_by_directory: dict[str | None, set[str]] = collections.defaultdict(set)
        for components in files.values():
            stem = _get_stem(components)
            stems = (stem, _IMAGE_AFFIX_PATTERN.sub("", stem))
            self._stems_by_directory[None].update(stems)
            self._stems_by_directory[_get_class_directory(components)].update(stems)

    def has_image_for(self, mask: _Components, *, in_any_class: bool = False) -> bool:
        """Returns whether an image has the name of `mask`, apart from affixes such as `_mask`."""
        stems = self._stems_by_directory[None if in_any_class else _get_class_directory(mask)]
        stem = _get_stem(mask)
        return stem in stems or _MASK_AFFIX_PATTERN.sub("", stem) in stems


def _exclude_groups[Key](
    files: Mapping[str, _Components], groups: Mapping[Key, Sequence[str]]
) -> _ImageStemIndex:
    candidates = {path for paths in groups.values() for path in paths}
    return _ImageStemIndex({path: files[path] for path in files if path not in candidates})


def _find_masks_by_directory(files: Mapping[str, _Components]) -> Iterator[str]:
    """Yields the masks in directories such as `masks/`, at any depth."""
    paths_by_directory = collections.defaultdict(list)
    for path, components in files.items():
        paths_by_directory[tuple(components[:-1])].append(path)
    image_parents, class_parents = set(), set()
    for directory in paths_by_directory:
        for depth, name in enumerate(directory):
            if _IMAGE_DIRECTORY_PATTERN.fullmatch(name):
                image_parents.add(directory[:depth])
            elif _NEGATED_CLASS_PATTERN.fullmatch(name):
                class_parents.add(directory[:depth])

    groups: dict[tuple[str, bool, bool], list[str]] = collections.defaultdict(list)
    for directory, paths in paths_by_directory.items():
        for depth, name in reversed(list(enumerate(directory))):
            parent = directory[:depth]
            if parent not in class_parents and _MASK_DIRECTORY_PATTERN.fullmatch(name):
                is_beside_images = parent in image_parents and bool(re.fullmatch(_MASK_WORDS, name))
                groups[name, depth == 0, is_beside_images] += paths
                break
    if not groups:
        return
    images = _exclude_groups(files, groups)
    for (_, is_top_level, is_beside_images), paths in groups.items():
        if is_beside_images:
            yield from paths
        elif images.paths and _have_mask_pixels(paths):
            paired_count = sum(
                images.has_image_for(files[path], in_any_class=is_top_level) for path in paths
            )
            mask_criteria = (
                paired_count >= _MIN_PAIRED_FRACTION * len(paths),
                not _have_mask_pixels(images.paths),
            )
            # Classes of drawings have few values, and often number their files identically.
            if all(mask_criteria) if is_top_level else any(mask_criteria):
                yield from paths


def _find_masks_by_affix(files: Mapping[str, _Components]) -> Iterator[str]:
    """Yields masks such as `1_mask.png` for `1.jpg`, and `mask_1.png` for `image_1.png`."""
    groups = collections.defaultdict(list)
    for path, components in files.items():
        if match := _MASK_AFFIX_PATTERN.search(_get_stem(components)):
            file_type = components[-1].rpartition(".")[2]
            groups[match[0].rstrip("0123456789 ._-"), file_type].append(path)
    if not groups:
        return
    images = _exclude_groups(files, groups)
    for paths in groups.values():
        paired_paths = [path for path in paths if images.has_image_for(files[path])]
        if _have_mask_pixels(paired_paths):
            is_mostly_paired = len(paired_paths) >= _MIN_PAIRED_FRACTION * len(paths)
            yield from paths if is_mostly_paired else paired_paths


def _find_masks_by_file_type(files: Mapping[str, _Components]) -> Iterator[str]:
    """Yields masks such as `1.png` for `1.jpg`."""
    jpeg_by_stem = {
        path.rpartition(".")[0]: path
        for path, components in files.items()
        if components[-1].endswith((".jpg", ".jpeg"))
    }
    jpeg_by_png = {
        path: jpeg_path
        for path, components in files.items()
        if components[-1].endswith(".png") and (jpeg_path := jpeg_by_stem.get(path[: -len(".png")]))
    }
    if _have_mask_pixels(list(jpeg_by_png)) and not _have_mask_pixels(list(jpeg_by_png.values())):
        yield from jpeg_by_png


def find_masks(components_by_path: Mapping[str, Sequence[str]]) -> set[str]:
    """Finds the segmentation masks among a directory's images.

    Args:
      components_by_path: For each image, the components of its path relative to the directory.

    Returns:
      The paths of the masks.
    """
    files = {
        path: tuple(map(str.lower, components)) for path, components in components_by_path.items()
    }
    for find_paths in (_find_masks_by_directory, _find_masks_by_affix, _find_masks_by_file_type):
        for path in list(find_paths(files)):
            del files[path]
    return components_by_path.keys() - files.keys()

"""Reads Python values: arrays, lists of images, and iterables of batches."""

import io
import itertools
import math
import numbers
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from ssl_da.data.decode import convert_pil_image
from ssl_da.data.domain import Domain, Item, Label
from ssl_da.data.formats import directory
from ssl_da.data.intensity import MAX_FLOAT_OVERSHOOT
from ssl_da.errors import UserError

_CHANNEL_COUNTS = (1, 3, 4)
# A last axis shorter than this holds bands rather than columns, unless the image is square.
_MIN_BATCH_WIDTH = 16
_UNLABELLED_VALUES = (-1, "-1")
# An iterable is read into memory, so one that repeats indefinitely must fail before memory does.
_MAX_ITERABLE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2

_IMAGE_OBJECT_TYPES = (str, os.PathLike, bytes, bytearray, io.IOBase, Image.Image)


def _is_image_object(value: Any) -> bool:
    """Returns whether `value` is a PIL image, an encoded image or the path of an image file."""
    if isinstance(value, str | os.PathLike):
        path = os.fspath(value)
        return not os.path.isdir(path) and directory.is_image(path)  # noqa: PTH112
    return isinstance(value, _IMAGE_OBJECT_TYPES)


def _get_shape(value: Any) -> tuple[int, ...]:
    """Returns the shape of an array or of nested lists, following their first elements."""
    if isinstance(value, list | tuple):
        return (len(value), *_get_shape(value[0])) if value else (0,)
    return tuple(getattr(value, "shape", ()))


def _is_numeric(value: Any) -> bool:
    """Returns whether `value` is a number, or a numeric array, or nested lists of numbers."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
        if _get_shape(value) and not isinstance(value, list | tuple):
            return False
    if isinstance(value, _IMAGE_OBJECT_TYPES):
        return False
    # PyTorch and TensorFlow dtypes have no `kind`.
    return isinstance(value, numbers.Real) or (
        hasattr(value, "dtype") and getattr(value.dtype, "kind", "f") not in "OSUT"
    )


def _is_image_array(value: Any) -> bool:
    shape = _get_shape(value) if _is_numeric(value) else ()
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] in _CHANNEL_COUNTS)


def _is_labelled_pair(value: Any) -> bool:
    """Distinguishes (images, labels) and (image, label) from a batch of two images."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        return False
    images, labels = value
    if not _is_numeric(labels):
        return not _is_image_object(labels)
    images_shape, labels_shape = _get_shape(images), _get_shape(labels)
    if len(labels_shape) == 2:
        return labels_shape[1] == 1 or len(images_shape) == 4
    is_pixel_row = _is_numeric(images) and len(images_shape) < 2
    return len(labels_shape) < 2 and not is_pixel_row


def is_image_list(value: Any) -> bool:
    """Returns whether `value` is a list of images or of (image, label), rather than of domains."""
    if not isinstance(value, list | tuple) or not value:
        return False
    images = (element[0] if _is_labelled_pair(element) else element for element in value)
    return all(_is_image_object(image) or _is_image_array(image) for image in images)


def _validate_array(image: Any, name: str) -> np.ndarray:
    """Returns one image as an array [H, W], [H, W, 3] or [H, W, 4]."""
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "buif":
        raise UserError(
            f"{name} must contain paths, encoded images, PIL images or arrays of real numbers; "
            f"got {type(image).__name__} with dtype {pixels.dtype}."
        )
    if pixels.size == 0 or not _is_image_array(pixels):
        raise UserError(
            f"{name} must have shape [N, H, W] or [N, H, W, C], with 1, 3 or 4 channels "
            f"last; got an image of shape {pixels.shape}."
        )
    if pixels.dtype.kind == "f":
        low, high = float(pixels.min()), float(pixels.max())
        if not (math.isfinite(high) and low >= -MAX_FLOAT_OVERSHOOT * max(high, 1)):
            raise UserError(
                f"{name} must have finite, non-negative float pixels; got values in [{low:g}, "
                f"{high:g}]. Pass the images without mean subtraction, such as in [0, 1]."
            )
    return pixels[..., 0] if pixels.ndim == 3 and pixels.shape[-1] == 1 else pixels


def _convert_image(image: Any, name: str) -> Item:
    if isinstance(image, str | os.PathLike):
        return str(os.fspath(image))
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    try:
        if isinstance(image, io.IOBase):
            return bytes(image.read())
        if isinstance(image, Image.Image):
            return convert_pil_image(image)
        return _validate_array(image, name)
    except UserError:
        raise
    except Exception as error:  # Pillow raises many exception types for corrupt files.
        raise UserError(
            f"{name} must contain readable images; got a {type(image).__name__} that fails with "
            f"{error!r}."
        ) from error


def _convert_label(value: Any, name: str) -> Label | None:
    if hasattr(value, "shape") and not _get_shape(value):
        value = np.asarray(value).item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise UserError(f"The labels of {name} must be class names or integers; got {value!r}.")


def _convert_labels(labels: Any, image_count: int, name: str) -> list[Label | None]:
    if labels is None:
        return [None] * image_count
    if hasattr(labels, "shape"):
        values = np.asarray(labels)
    else:
        values = np.array(list(labels) if isinstance(labels, Iterator) else labels, object)
    if values.shape not in ((image_count,), (image_count, 1)):
        raise UserError(
            f"{name} must have one class name or integer for each of its {image_count} images; "
            f"got labels of shape {values.shape}."
            + (" Convert one-hot labels with argmax(axis=1)." if values.ndim == 2 else "")
        )
    return [_convert_label(value, name) for value in values.ravel().tolist()]


def _clear_unlabelled(labels: list[Label | None]) -> list[Label | None]:
    """Replaces -1 with None, except in the binary convention of -1 and 1."""
    if set(map(str, set(labels) - {None})) == {"-1", "1"}:
        return labels
    return [None if label in _UNLABELLED_VALUES else label for label in labels]


def _split_element(element: Any, name: str) -> tuple[Any, Any]:
    """Returns the image or images of an iterable's element, and its labels or None."""
    if not isinstance(element, Mapping):
        return tuple(element) if _is_labelled_pair(element) else (element, None)
    images = element.get("image", element.get("images"))
    if images is None:
        raise UserError(f"A dict in {name} must have the key 'image'; got {list(element)}.")
    return images, element.get("label", element.get("labels"))


def _is_batch(images: Any, labels: Any, has_batches: bool) -> bool:
    """Returns whether an iterable's element is a batch. `has_batches` describes earlier ones."""
    if isinstance(images, _IMAGE_OBJECT_TYPES) or _is_image_array(images):
        return False
    if not _is_numeric(images):
        return isinstance(images, Iterable)
    shape = _get_shape(images)
    if len(shape) != 3:
        return len(shape) == 4
    if labels is not None:
        return _get_shape(labels)[:1] == shape[:1]
    # Greyscale batches [N, H, W] must not be confused with images [C, H, W] or [H, W, bands].
    has_columns = shape[2] >= _MIN_BATCH_WIDTH or shape[1] == shape[2]
    return has_batches or (shape[0] not in _CHANNEL_COUNTS and has_columns)


def _read_iterable(elements: Iterable[Any], name: str) -> tuple[list[Item], list[Label | None]]:
    """Flattens an iterable of images or batches, each with or without labels."""
    is_lazy = not isinstance(elements, list | tuple)
    items: list[Item] = []
    labels: list[Label | None] = []
    has_batches, byte_count = False, 0
    # Keras iterators have a length but repeat indefinitely.
    length = operator.length_hint(elements) if hasattr(elements, "__len__") else 0
    for element in itertools.islice(elements, length or None):
        images, element_labels = _split_element(element, name)
        if _is_batch(images, element_labels, has_batches):
            has_batches = True
            images = np.asarray(images) if hasattr(images, "shape") else images
        else:
            images = [images]
            if element_labels is not None and not _get_shape(element_labels):
                element_labels = [element_labels]
        batch = [_convert_image(image, name) for image in images]
        if is_lazy:  # A generator may overwrite its buffer with the next batch.
            batch = [item.copy() if isinstance(item, np.ndarray) else item for item in batch]
            byte_count += sum(map(sys.getsizeof, batch))
            if byte_count > _MAX_ITERABLE_BYTES:
                raise UserError(
                    f"{name} must be a finite iterable of at most {_MAX_ITERABLE_BYTES:,} bytes, "
                    f"half of the memory; got more after {len(items):,} images. Pass one epoch, "
                    "or the paths of the images."
                )
        items += batch
        labels += _convert_labels(element_labels, len(batch), name)
    return items, labels


def read_images(name: str, images: Any, labels: Any = None) -> Domain:
    """Creates a domain from Python values.

    Args:
      name: The domain's name.
      images: An array [N, H, W] or [N, H, W, C] with 1, 3 or 4 channels; one PIL or encoded image;
        or an iterable of images or batches, each optionally in a pair or dict with its labels. An
        image is a path, bytes, a binary file, a PIL image or an array.
      labels: N class names or integers, in which None, NaN and -1 are unlabelled. The default is
        the labels in `images`, if any.

    Returns:
      The domain. Its arrays keep their dtype, because scaling depends on the decoder version.

    Raises:
      UserError: If `images` or `labels` has an invalid type, shape or range.
    """
    if isinstance(images, str | os.PathLike):
        raise UserError(
            f"With labels, {name} must be a list of images or an array; got the path '{images}'."
        )
    if isinstance(images, (*_IMAGE_OBJECT_TYPES, Mapping)):
        images = [images]
    shape = _get_shape(images)
    if hasattr(images, "shape") and shape and _is_numeric(images):
        if len(shape) == 3 and shape[-1] in _CHANNEL_COUNTS:
            raise UserError(
                f"{name} must have shape [N, H, W, C]; got {shape}, which is a single image. "
                "Add a batch dimension."
            )
        items: list[Item] = [_validate_array(image, name) for image in np.asarray(images)]
        embedded_labels = None
    else:
        try:
            iter(images)
        except TypeError:
            raise UserError(
                f"{name} must be a path, an image, an array or an iterable of images or batches; "
                f"got {type(images).__name__}."
            ) from None
        items, embedded_labels = _read_iterable(images, name)
    labels = _convert_labels(embedded_labels if labels is None else labels, len(items), name)
    return Domain(name, items, _clear_unlabelled(labels))


def read_value(name: str, value: Any) -> Domain:
    """Creates a domain from a tuple (images, labels), or from the `images` of `read_images`."""
    if isinstance(value, tuple) and len(value) == 2:
        is_two_images = is_image_list(value) and is_image_list(value[1:])
        if not is_two_images:
            return read_images(name, *value)
    return read_images(name, value)

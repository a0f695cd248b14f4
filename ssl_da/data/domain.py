"""`Domain`, the common representation of every input format."""

import dataclasses
import os
from collections.abc import Container, Mapping, Sequence
from typing import IO

import numpy as np

from ssl_da.errors import UserError
from ssl_da.utils.files import as_path, is_remote


@dataclasses.dataclass(frozen=True, slots=True)
class SpooledImage:
    """An encoded image stored in a temporary file.

    Attributes:
      file: The open file, which several images share.
      offset: The position of the image's first byte.
      length: The size of the image in bytes.
    """

    file: IO[bytes]
    offset: int
    length: int


type EncodedItem = str | bytes | SpooledImage
"""The path or the contents of an image file."""
type Item = EncodedItem | np.ndarray
"""An encoded image, or pixels [H, W] or [H, W, C] of any real dtype."""
type Label = str | int


class BenchmarkPath(str):
    """The path of a benchmark image. Unlike other JPEG files, it may be truncated."""

    __slots__ = ()


class ExtractedPath(str):
    """The temporary path of an image that was extracted from an archive.

    Attributes:
      name: The path of the archive followed by that of the member, as in `data.zip/dog/1.jpg`.
      owner: The object that deletes the file once nothing references it.
    """

    __slots__ = ("name", "owner")
    name: str
    owner: object


def get_path_name(path: str) -> str:
    """Returns the name of an image file in outputs and messages."""
    return path.name if isinstance(path, ExtractedPath) else path


def read_item_bytes(item: EncodedItem) -> bytes:
    """Returns the encoded bytes of an image."""
    if isinstance(item, bytes):
        return item
    if isinstance(item, SpooledImage):
        return os.pread(item.file.fileno(), item.length, item.offset)
    if is_remote(item):
        return as_path(item).read_bytes()
    with open(item, "rb") as file:  # noqa: PTH123
        return file.read()


@dataclasses.dataclass(frozen=True)
class Domain:
    """A non-empty sequence of images with optional labels.

    Attributes:
      name: The path or role that identifies the domain in messages.
      items: The images.
      labels: Each image's subdirectory name or listed label, or None. `ssl_da.data.classes`
        determines which labels are classes.
      empty_directories: The names of the top-level directories that contain no images.
      shared_subdirectories: The subdirectory names that all top-level directories have in
        common, which may be the intended classes.
      subdirectories: If the labels are directory names, the names of each label's subdirectories
        that contain images.
      class_numbers: If a table's labels are numbers, the label that each number maps to in
        `labels`. See `ssl_da.data.class_numbers`.
      label_hint: How to provide the labels of a table, if some are missing.
    """

    name: str
    items: Sequence[Item]
    labels: Sequence[Label | None]
    empty_directories: Sequence[str] = ()
    shared_subdirectories: Sequence[str] = ()
    subdirectories: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    class_numbers: Mapping[str, Label] = dataclasses.field(default_factory=dict)
    label_hint: str = ""

    def __post_init__(self) -> None:
        if len(self.items) == 0:
            raise UserError(f"There are no images in '{self.name}'; expected at least one.")

    def drop_rows(self, rows: Container[int]) -> "Domain":
        """Returns a copy without the images at the indices `rows`."""
        remaining_rows = [row for row in range(len(self.items)) if row not in rows]
        return dataclasses.replace(
            self,
            items=[self.items[row] for row in remaining_rows],
            labels=[self.labels[row] for row in remaining_rows],
        )

    def get_image_names(self) -> list[str]:
        """Returns each image's path, or `name[index]` if it has no path."""
        return [
            get_path_name(item) if isinstance(item, str) else f"{self.name}[{index}]"
            for index, item in enumerate(self.items)
        ]

    def get_unique_labels(self) -> list[Label]:
        """Returns the distinct labels other than None, in order of first occurrence."""
        return [label for label in dict.fromkeys(self.labels) if label is not None]

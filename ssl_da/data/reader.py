"""Decodes batches of images in parallel, with prefetching."""

import collections
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PIL import Image, UnidentifiedImageError

from ssl_da.data.decode import MAX_PIXELS, VERSION, decode_image
from ssl_da.data.domain import Item, get_path_name
from ssl_da.errors import UserError
from ssl_da.runtime.environment import has_tensorflow, import_tensorflow
from ssl_da.utils.escaping import sanitize_line

THREAD_COUNT = min(os.cpu_count() or 1, 16)
SKIP_UNREADABLE_HINT = "pass --skip-unreadable (the key data.skip_unreadable) to skip them"

_PREFETCH_BATCH_COUNT = 2
_ERROR_DESCRIPTIONS: dict[type[Exception], str] = {
    FileNotFoundError: "no such file",
    UnidentifiedImageError: "not a JPEG, PNG, WebP, BMP, GIF, TIFF, AVIF or HEIC image",
    Image.DecompressionBombError: f"more than the limit of {MAX_PIXELS:,} pixels",
}


class UnreadableImagesError(UserError):
    """Reports images that cannot be read or decoded.

    Args:
      messages: An error message for each image.
      hint: The alternative to repairing the images, as an imperative phrase.
    """

    def __init__(self, messages: Iterable[str], hint: str = "remove them") -> None:
        lines = "".join(f"\n  {sanitize_line(message)}" for message in messages)
        super().__init__(f"These images cannot be read; repair them, or {hint}:{lines}")


def describe_error(item: Item, index: int, error: Exception) -> str:
    """Formats the error message for an unreadable image.

    Args:
      item: The image.
      index: The index that identifies the image if it has no path.
      error: The exception that reading it raised.

    Returns:
      A message of the form "name: cause".
    """
    name = get_path_name(item) if isinstance(item, str) else f"image {index}"
    return f"{name}: {_ERROR_DESCRIPTIONS.get(type(error), error)}"


class ImageReader:
    """Decodes batches of images by index.

    Each `iterate_*` method takes an iterable of index arrays [N] and yields uint8
    [N, size, size, 3] in the same order. An unreadable image is filled with zeros and recorded in
    `errors`.

    Attributes:
      items: The images that the indices refer to.
      size: The side length of the decoded images.
      decoder_version: The `version` of `decode_image`.
      errors: The error message of each unreadable image so far, by index.
    """

    def __init__(self, items: Sequence[Item], size: int, decoder_version: int = VERSION) -> None:
        self.items = items
        self.size = size
        self.decoder_version = decoder_version
        self.errors: dict[int, str] = {}

    def get_readable_indices(self) -> list[int]:
        """Returns the indices of the images that have no recorded error."""
        return [index for index in range(len(self.items)) if index not in self.errors]

    def get_error_messages(self) -> list[str]:
        """Returns the recorded error messages in index order."""
        errors = self.errors.copy()  # Worker threads may still be adding entries.
        return [errors[index] for index in sorted(errors)]

    def raise_errors(self) -> None:
        """Raises `UnreadableImagesError` if any error has been recorded."""
        if self.errors:
            raise UnreadableImagesError(self.get_error_messages())

    def _decode_batch(self, indices: np.ndarray) -> np.ndarray:
        images = np.zeros((len(indices), self.size, self.size, 3), np.uint8)
        for row, index in enumerate(indices.tolist()):
            try:
                images[row] = decode_image(self.items[index], self.size, self.decoder_version)
            except Exception as error:  # Pillow raises many exception types for corrupt files.
                self.errors[index] = describe_error(self.items[index], index, error)
        return images

    def iterate_training_batches(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Decodes with tf.data, or with threads for in-memory images or without TensorFlow."""
        is_in_memory = all(isinstance(item, np.ndarray | bytes) for item in self.items)
        if is_in_memory or not has_tensorflow():
            return self.iterate_with_threads(batches)
        return self.iterate_with_tf_data(batches)

    def iterate_with_tf_data(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Decodes batches in a parallel tf.data pipeline."""
        tf = import_tensorflow()
        signature = tf.TensorSpec([None], tf.int64)
        dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=signature)
        dataset = dataset.map(
            lambda indices: tf.numpy_function(self._decode_batch, [indices], tf.uint8),
            num_parallel_calls=THREAD_COUNT,
            deterministic=True,
        )
        yield from dataset.prefetch(_PREFETCH_BATCH_COUNT).as_numpy_iterator()

    def iterate_with_threads(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Decodes batches in a thread pool, which avoids the slow import of TensorFlow."""
        with ThreadPoolExecutor(THREAD_COUNT) as executor:
            futures: collections.deque[Future[np.ndarray]] = collections.deque()
            for indices in batches:
                futures.append(executor.submit(self._decode_batch, indices))
                if len(futures) > THREAD_COUNT:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()

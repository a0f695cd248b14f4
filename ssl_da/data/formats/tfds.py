"""Reads TensorFlow Datasets, specified as `tfds:NAME[:SPLIT]`."""

import re
import tempfile
from pathlib import Path
from typing import Any

from ssl_da.data.domain import Domain, SpooledImage
from ssl_da.errors import UserError
from ssl_da.runtime import environment
from ssl_da.utils.files import as_path
from ssl_da.utils.progress_bar import create_progress_bar

PREFIX = "tfds:"

_INFO_FILENAME = "dataset_info.json"
# The name ends at the first colon that is not part of a URL scheme.
_NAME_END_PATTERN = re.compile(r":(?!//)|$")
_VERSION_PATTERN = re.compile(r"\d+\.\d+\.\d+")
_BATCH_SIZE = 256
_PREFETCH_BATCH_COUNT = 2


def find_prepared_dataset(data_dir: str, name: str) -> Path | None:
    """Finds a dataset that TFDS has already prepared.

    Args:
      data_dir: The TFDS data directory, or "".
      name: The dataset's name, followed by "/CONFIG" if it has configs.

    Returns:
      The directory of the latest version, or None if there is none.
    """
    if not data_dir:
        return None
    info_paths = (as_path(data_dir) / name).glob(f"*/{_INFO_FILENAME}")
    # A preparation that was interrupted leaves a directory such as `1.0.0.incompleteA1B2`.
    directories = [
        path.parent for path in info_paths if _VERSION_PATTERN.fullmatch(path.parent.name)
    ]
    return max(directories, key=lambda path: tuple(map(int, path.name.split("."))), default=None)


def _load_dataset(spec: str) -> tuple[Any, list[str] | None]:
    """Returns a `tf.data.Dataset` with encoded images, and its class names if it has labels."""
    name, split = _NAME_END_PATTERN.split(spec.removeprefix(PREFIX), maxsplit=1)
    environment.import_tensorflow()
    import tensorflow_datasets as tfds

    try:
        if (as_path(name) / _INFO_FILENAME).is_file():
            builder = tfds.builder_from_directory(name)
        else:
            builder = tfds.builder(name)
        if not builder.is_prepared():
            if environment.is_offline():
                raise UserError(
                    "it is not prepared, and SSL_DA_OFFLINE is set, which disables downloads."
                )
            builder.download_and_prepare()
        features = builder.info.features
        dataset = builder.as_dataset(
            split or "train",
            decoders={"image": tfds.decode.SkipDecoding()},
            read_config=tfds.ReadConfig(try_autocache=False),
        )
    except Exception as error:  # TFDS's exceptions have no common base class.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot read the 'image' feature of '{spec}': {cause}") from error
    class_names = getattr(features["label"], "names", None) if "label" in features else None
    return dataset, class_names


def read_tfds(spec: str, limit: int | None = None) -> Domain:
    """Reads the encoded images and the labels of a TFDS split.

    Args:
      spec: `tfds:NAME[:SPLIT]`. NAME is a dataset in the TFDS catalogue or the directory of a
        prepared dataset. SPLIT defaults to "train".
      limit: The maximum number of images to read, or None for all.

    Returns:
      A domain of `SpooledImage` items.

    Raises:
      UserError: If the dataset or split is unavailable, or has no "image" feature.
    """
    dataset, class_names = _load_dataset(spec)
    dataset = dataset.map(
        lambda example: (example["image"], example["label"] if class_names else -1)
    )
    if limit:
        dataset = dataset.take(limit)
    batches = dataset.batch(_BATCH_SIZE).prefetch(_PREFETCH_BATCH_COUNT).as_numpy_iterator()

    # The dataset may not fit in memory. The file is deleted when no item references it any more.
    spool_file = tempfile.TemporaryFile()  # noqa: SIM115
    items, labels = [], []
    with create_progress_bar(f"Reading {spec}") as progress_bar:
        for images, class_indices in batches:
            for image, class_index in zip(images, class_indices, strict=True):
                items.append(SpooledImage(spool_file, offset=spool_file.tell(), length=len(image)))
                spool_file.write(image)
                labels.append(
                    class_names[class_index] if class_names and class_index >= 0 else None
                )
            progress_bar.update(len(images))
    spool_file.flush()
    return Domain(spec, items, labels)

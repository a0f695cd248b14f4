"""The demo's figure: both domains, the pretext transforms, and each model's predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ssl_da import transforms
from ssl_da.data.decode import decode_image
from ssl_da.data.formats.in_memory import read_images

_COLUMN_COUNT = 12
_IMAGE_SIZE = 33
_JIGSAW_GRID_SIZE = 3
_ROTATION_COUNT = 4


def _sample_images(images: np.ndarray) -> tuple[np.ndarray, list[Array]]:
    """Returns the indices and the decoded pixels of one random image per column."""
    indices = np.random.default_rng(0).choice(len(images), _COLUMN_COUNT, replace=False)
    items = read_images("digits", images[indices]).items
    return indices, [jnp.asarray(decode_image(item, _IMAGE_SIZE)) for item in items]


def _draw_row(row_axes: Sequence[Axes], title: str, images: Sequence[Array]) -> None:
    row_axes[0].set_ylabel(title, rotation=0, ha="right", va="center")
    for axes, image in zip(row_axes, images, strict=True):
        axes.imshow(255 - np.asarray(image))
        axes.set(xticks=[], yticks=[])


def _draw_predictions(
    row_axes: Sequence[Axes], predictions: np.ndarray, labels: np.ndarray
) -> None:
    for axes, prediction, label in zip(row_axes, predictions, labels, strict=True):
        if prediction == label:
            axes.set_xlabel(f"{prediction}", color="black", labelpad=1)
        else:
            axes.set_xlabel(f"{prediction} ✗", color="red", labelpad=1)


def save_demo_figure(
    path: Path,
    *,
    source_images: np.ndarray,
    target_images: np.ndarray,
    target_labels: np.ndarray,
    predictions_by_model: Mapping[str, np.ndarray],
) -> None:
    """Saves a grid of sample images with the models' predictions.

    Args:
      path: The output PNG file.
      source_images: Greyscale images [M, H, W].
      target_images: Greyscale images [N, H, W].
      target_labels: Integer labels [N].
      predictions_by_model: The predicted target labels [N], by model name.
    """
    _, source_samples = _sample_images(source_images)
    target_indices, target_samples = _sample_images(target_images)
    # Permutation 0 is the identity.
    permutations = transforms.max_hamming_permutations(_JIGSAW_GRID_SIZE, _COLUMN_COUNT)[1:]
    example_rows = {
        "Source: printed,\nlabelled": source_samples,
        "Rotation task\n(used in the demo)": [
            transforms.rotate(image, index % _ROTATION_COUNT)
            for index, image in enumerate(target_samples)
        ],
        "Jigsaw task\n(the alternative)": [
            transforms.jigsaw(image, permutation)
            for image, permutation in zip(target_samples, permutations, strict=True)
        ],
    }

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    rows = iter(figure.subplots(len(example_rows) + len(predictions_by_model), _COLUMN_COUNT))
    for title, images in example_rows.items():
        _draw_row(next(rows), title, images)
    for row_axes, (model_name, predictions) in zip(rows, predictions_by_model.items(), strict=True):
        accuracy = np.mean(predictions == target_labels)
        _draw_row(row_axes, f"Target, {model_name}:\n{accuracy:.1%} accuracy", target_samples)
        _draw_predictions(row_axes, predictions[target_indices], target_labels[target_indices])
    figure.savefig(path, dpi=100)

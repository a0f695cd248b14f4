"""Exports a model as a TensorFlow SavedModel that includes preprocessing and class names."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax import Array

from ssl_da.data.domain import Label
from ssl_da.errors import UserError
from ssl_da.runtime.environment import import_tensorflow
from ssl_da.runtime.platform import override_platform
from ssl_da.utils.files import check_overwrite, is_remote, write_json

_FORMAT_VERSION = 1
_METADATA_FILENAME = "ssl-da.json"
_EXPORT_ENTRIES = {_METADATA_FILENAME, "saved_model.pb", "fingerprint.pb", "variables", "assets"}

type _ForwardFunction = Callable[[Any, Array], tuple[Array, Array]]


def _is_empty_or_export_directory(path: Path) -> bool:
    if not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir()}
    return not names or (_METADATA_FILENAME in names and names <= _EXPORT_ENTRIES)


def _check_output_directory(path: Path) -> None:
    if is_remote(path):
        raise UserError(
            f"--output must be a local directory; got '{path}'. Export locally, then upload it."
        )
    if path.suffix in (".onnx", ".tflite"):
        raise UserError(
            f"--output must be a SavedModel directory; got '{path}'. The {path.suffix} format is "
            "not supported."
        )
    check_overwrite(
        path,
        option="--output",
        description="a SavedModel directory",
        is_replaceable=_is_empty_or_export_directory,
    )


def _resize_to_square(images: Any, size: int) -> Any:
    """Matches `decode_image`: Pillow resizes the width, then the height, and rounds after each."""
    tf = import_tensorflow()
    height = tf.shape(images)[1]
    for shape in ((height, size), (size, size)):
        images = tf.floor(tf.image.resize(images, shape, antialias=True) + 0.5)
    return tf.cast(images, tf.uint8)


def _create_module(
    forward: _ForwardFunction,
    variables: Any,
    *,
    classes: Sequence[Label],
    stored_size: int,
    temperature: float,
) -> Any:
    """Creates a `tf.Module` whose `predict` function accepts uint8 images of any size."""
    tf = import_tensorflow()
    from jax.experimental import jax2tf

    leaves, treedef = jax.tree.flatten(variables)

    def forward_single_image(weights: list[Array], image: Array) -> tuple[Array, Array]:
        # The accelerator code path has none of the CPU-specific kernels and conditionals.
        with override_platform("gpu"):
            features, logits = forward(jax.tree.unflatten(treedef, weights), image[None])
        return features[0], logits[0]

    # vmap hides the symbolic batch dimension from the layers.
    tf_forward = jax2tf.convert(
        jax.vmap(forward_single_image, in_axes=(None, 0)),
        polymorphic_shapes=[None, "n, ..."],
        native_serialization_platforms=("cpu", "cuda"),
        with_gradient=False,
    )
    module = tf.Module()
    module.weights = [tf.Variable(leaf, trainable=False) for leaf in leaves]
    module.classes = tf.Variable([str(name) for name in classes], trainable=False)
    image_spec = tf.TensorSpec([None, None, None, 3], tf.uint8, name="images")

    @functools.partial(tf.function, input_signature=[image_spec], autograph=False)
    def predict(images: Any) -> dict[str, Any]:
        features, logits = tf_forward(list(module.weights), _resize_to_square(images, stored_size))
        probabilities = tf.nn.softmax(logits / temperature)
        return {
            "label": tf.gather(module.classes, tf.argmax(logits, axis=1)),
            "confidence": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
            "features": features,
        }

    module.predict = predict
    return module


def write_saved_model(
    forward: _ForwardFunction,
    variables: Any,
    output_directory: Path,
    *,
    classes: Sequence[Label],
    stored_size: int,
    temperature: float,
) -> None:
    """Writes a SavedModel. An earlier export is replaced only once the new one is complete.

    Args:
      forward: Maps `variables` and uint8 images [N, stored_size, stored_size, 3] to features
        [N, D] and logits [N, C].
      variables: The model's unreplicated variables.
      output_directory: A local path that is new, an empty directory or an earlier export.
      classes: The C class names.
      stored_size: The side length to which the SavedModel resizes its inputs.
      temperature: The softmax temperature.

    Raises:
      UserError: If `output_directory` is remote, names another format or contains other files.
    """
    _check_output_directory(output_directory)
    tf = import_tensorflow()
    module = _create_module(
        forward, variables, classes=classes, stored_size=stored_size, temperature=temperature
    )
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory.parent) as temp_directory:
        staging_directory = Path(temp_directory, "new")
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, staging_directory, signatures=module.predict, options=options)
        metadata = {"format_version": _FORMAT_VERSION, "classes": classes, "size": stored_size}
        write_json(staging_directory / _METADATA_FILENAME, metadata)
        if output_directory.exists():
            output_directory.rename(Path(temp_directory, "old"))
        staging_directory.rename(output_directory)

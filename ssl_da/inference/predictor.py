"""The batched evaluation pass, shared by validation, feature extraction and every command."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from ssl_da.data import sampler
from ssl_da.data.store import Store
from ssl_da.models.backbones import get_backbone
from ssl_da.models.classifier import Classifier
from ssl_da.runtime import distributed, parallel
from ssl_da.runtime.platform import is_cpu
from ssl_da.transforms import ten_crops
from ssl_da.utils.progress_bar import create_progress_bar
from ssl_da.utils.trees import Variables

type Outputs = dict[str, np.ndarray]
"""The requested outputs by name: "features" [N, D], "logits" [N, C] or both."""

_ACCELERATOR_BATCH_SIZE = 256
_FEATURE_BATCH_SIZE = 256


def _evaluate_whole_images(
    classifier: Classifier, image_size: int, variables: Variables, stored_images: Array
) -> dict[str, Array]:
    outputs: Any = classifier.apply(variables, stored_images, image_size, method="compute_outputs")
    return dict(zip(("features", "logits"), outputs, strict=True))


def _evaluate_ten_crops(
    classifier: Classifier, image_size: int, variables: Variables, stored_images: Array
) -> dict[str, Array]:
    """The logits are the logarithms of the crops' mean probabilities."""

    def compute_log_probabilities(crop: Array) -> Array:
        outputs = _evaluate_whole_images(classifier, image_size, variables, crop)
        return jax.nn.log_softmax(outputs["logits"])

    if stored_images.shape[1] == image_size:
        # All five crops are the whole image, so only two of the ten views are distinct.
        crops = jnp.stack([stored_images, stored_images[:, :, ::-1]])
    else:
        crops = jax.vmap(lambda image: ten_crops(image, image_size), out_axes=1)(stored_images)
    log_probabilities = lax.map(compute_log_probabilities, crops)
    return {"logits": jax.nn.logsumexp(log_probabilities, 0) - np.log(len(crops))}


def _evaluate_head(
    classifier: Classifier, variables: Variables, feature_rows: Array
) -> dict[str, Any]:
    features = feature_rows[:, 0]
    logits = classifier.apply(variables, features, method="classify_features")
    return {"features": features, "logits": logits}


def _select_passes(output_names: Collection[str], ten_crop: bool) -> list[Callable[..., Any]]:
    """Returns the passes to run. A later pass's outputs replace an earlier one's."""
    if not ten_crop or "logits" not in output_names:
        return [_evaluate_whole_images]
    if "features" in output_names:
        return [_evaluate_whole_images, _evaluate_ten_crops]
    return [_evaluate_ten_crops]


@functools.cache
def _compile_pass(function: Callable[..., Any], *static_args: Any) -> Callable[..., Any]:
    return parallel.pmap(functools.partial(function, *static_args))


def create_forward_function(
    classifier: Classifier, image_size: int, *, ten_crop: bool
) -> Callable[[Variables, Array], tuple[Array, Array]]:
    """Creates the uncompiled evaluation pass, for exports.

    Args:
      classifier: The model.
      image_size: The side length of the backbone's input.
      ten_crop: Whether the logits average ten crops. Features are always of the whole image.

    Returns:
      A function from variables and uint8 images [N, S, S, 3] to features and logits.
    """

    def compute_outputs(variables: Variables, stored_images: Array) -> tuple[Array, Array]:
        outputs: dict[str, Array] = {}
        for function in _select_passes(("features", "logits"), ten_crop):
            outputs |= function(classifier, image_size, variables, stored_images)
        return outputs["features"], outputs["logits"]

    return compute_outputs


def map_batches(
    function: Callable[..., Any],
    store: Store,
    indices: np.ndarray,
    *columns: np.ndarray,
    batch_size: int,
    progress_bar: tqdm | None = None,
) -> Any:
    """Applies a pmapped function to the rows of a store, in batches.

    Args:
      function: Maps a batch of rows and of each column to a pytree of arrays.
      store: The images or features.
      indices: The rows to read, [N], with N > 0.
      *columns: Further arguments with a value for each index, [N].
      batch_size: The batch size over all devices.
      progress_bar: A bar to advance by N. By default, a new one is shown.

    Returns:
      A pytree of NumPy arrays [N, ...], the same on every host.
    """

    def iterate_local_batches(values: np.ndarray) -> Iterator[np.ndarray]:
        batches = sampler.iterate_evaluation_batches(values, batch_size)
        return map(distributed.get_local_rows, batches)

    arguments = [store(iterate_local_batches(indices))]
    arguments += [map(parallel.shard, iterate_local_batches(column)) for column in columns]
    results = []
    in_flight: collections.deque[Any] = collections.deque()
    with contextlib.ExitStack() as stack:
        if progress_bar is None:
            progress_bar = stack.enter_context(
                create_progress_bar("Predicting", total=len(indices))
            )
        for batch_index, batch in enumerate(zip(*arguments, strict=True)):
            in_flight.append(function(*batch))
            if len(in_flight) > 1:  # Dispatch at most one batch ahead of the device.
                results.append(parallel.unshard(in_flight.popleft()))
            progress_bar.update(min(batch_size, len(indices) - batch_index * batch_size))
    results += map(parallel.unshard, in_flight)
    return jax.tree.map(lambda *batches: np.concatenate(batches)[: len(indices)], *results)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Evaluates a classifier on stores of images or features.

    Attributes:
      classifier: The model.
      variables: Its variables, replicated.
      image_size: The side length of the backbone's input.
    """

    classifier: Classifier
    variables: Variables
    image_size: int

    @property
    def image_batch_size(self) -> int:
        """The number of images in an evaluation batch, over all devices."""
        cpu_batch_size = get_backbone(self.classifier.backbone).cpu_batch_size
        return jax.device_count() * (cpu_batch_size if is_cpu() else _ACCELERATOR_BATCH_SIZE)

    def evaluate_images(
        self,
        store: Store,
        indices: np.ndarray,
        output_names: Collection[str],
        *,
        ten_crop: bool = False,
        progress_bar: tqdm | None = None,
    ) -> Outputs:
        """Applies the whole classifier.

        Args:
          store: A store of uint8 images [S, S, 3].
          indices: The rows to evaluate, [N], with N > 0.
          output_names: "features", "logits" or both.
          ten_crop: Whether the logits average ten crops. Features are always of the whole image.
          progress_bar: See `map_batches`.

        Returns:
          The requested outputs.
        """
        passes = [
            _compile_pass(function, self.classifier, self.image_size)
            for function in _select_passes(output_names, ten_crop)
        ]
        return map_batches(
            functools.partial(self._run_passes, passes, output_names),
            store,
            indices,
            batch_size=self.image_batch_size,
            progress_bar=progress_bar,
        )

    def evaluate_features(
        self, store: Store, indices: np.ndarray, output_names: Collection[str]
    ) -> Outputs:
        """Applies the classifier's head only.

        Args:
          store: A store of float32 rows [K, D], of which the first vector is classified.
          indices: The rows to evaluate, [N], with N > 0.
          output_names: "features", "logits" or both.

        Returns:
          The requested outputs.
        """
        passes = [_compile_pass(_evaluate_head, self.classifier)]
        return map_batches(
            functools.partial(self._run_passes, passes, output_names),
            store,
            indices,
            batch_size=_FEATURE_BATCH_SIZE * jax.device_count(),
        )

    def _run_passes(
        self, passes: list[Callable[..., Any]], output_names: Collection[str], inputs: Array
    ) -> dict[str, Array]:
        outputs: dict[str, Array] = {}
        for compiled_pass in passes:
            outputs |= compiled_pass(self.variables, inputs)
        return {name: outputs[name] for name in output_names}

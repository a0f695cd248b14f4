"""The interface between a loss term and the train step."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from clu import metrics
from flax import linen as nn
from jax import Array

from ssl_da.data.batch import TARGET_STREAM
from ssl_da.errors import UserError
from ssl_da.transforms import Augment, weak_augment

type Metrics = dict[str, metrics.Average]
type OutputFunction = Callable[[str, str], np.ndarray]
"""Maps a stream name and "logits" or "features" to [N, ...], in the order of `Pass.indices`."""

_MIN_RAMP_LENGTH = 1e-9


@dataclasses.dataclass(frozen=True)
class View:
    """A stream under an augmentation. Terms that request equal views share one forward pass.

    Attributes:
      stream: The stream name.
      augment: Maps a key, a uint8 image [S, S, 3] and the settings to a float image in [0, 1].
      teacher: If True, the view is the unaugmented image in evaluation mode, with no gradient to
        the backbone. With a frozen backbone, it is the features after neighbour smoothing.
    """

    stream: str
    augment: Callable[[Array, Array, Augment], Array] = weak_augment
    teacher: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass:
    """One device's N examples of a view, after the forward pass.

    Attributes:
      features: float32 [N, D].
      logits: float32 [N, C].
      domains: int32 [N]. Domains are numbered: sources, target, other domains.
      indices: int32 [N], the index of each example within its stream.
      keys: [N], a PRNG key for each example that does not depend on the number of devices.
      pretext_labels: int32 [N] by pretext term name; 0 where the term did not transform the image.
      domain_logits: float32 [N, domains] from a graph head, else None.
      has_hint: bool [N], whether the head received a hint about the example's domain.
    """

    features: Array
    logits: Array
    domains: Array
    indices: Array
    keys: Array
    pretext_labels: Mapping[str, Array]
    domain_logits: Array | None
    has_hint: Array

    def untouched(self, exclude: str | None = None) -> Array:
        """Marks the images that no pretext task transformed.

        Args:
          exclude: The name of a pretext term whose transforms are ignored.

        Returns:
          A boolean mask [N].
        """
        mask = jnp.ones(len(self.logits), bool)
        for name, labels in self.pretext_labels.items():
            if name != exclude:
                mask &= labels == 0
        return mask


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledPass(Pass):
    """The pass of a labelled stream.

    Attributes:
      labels: int32 [N].
      weights: float32 [N], the loss weight of each example; 1 unless a `Preparation` sets it.
    """

    labels: Array
    weights: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """The argument of a term in each step.

    Attributes:
      passes: The forward pass of every view that any term requested.
      scalars: The floats of the term's config entry. They are traced, so changing them does not
        recompile the step.
      progress: The completed fraction of training.
      axis_name: The device axis to reduce over, as accepted by `ssl_da.losses`.
      num_domains: The number of domains of the run.
    """

    passes: Mapping[View, Pass]
    scalars: Mapping[str, Array]
    progress: Array
    axis_name: str | None
    num_domains: int

    def get_labelled_pass(self, view: View) -> LabelledPass:
        """Returns `passes[view]`, and raises `UserError` if its stream has no labels."""
        forward_pass = self.passes[view]
        if not isinstance(forward_pass, LabelledPass):
            raise UserError(
                f"A supervised loss term requires a labelled stream; got {view.stream!r}, which "
                "has no labels. Remove it from the term's streams."
            )
        return forward_pass


class Term(nn.Module):
    """One summand of the loss: a Flax module that is built from an entry of `config.loss`.

    The entry's floats are passed as `Context.scalars`, and its `weight` multiplies the loss. Its
    other keys set the module's fields. Parameters, and variables of the collection "state", are
    checkpointed.

    Attributes:
      streams: The names of the streams that the term reads.
    """

    streams: tuple[str, ...]
    min_stream_count: ClassVar[int] = 1
    """`data.target_optional` removes a built-in term that is left with fewer streams."""

    def views(self) -> tuple[View, ...]:
        """Returns the views that the term reads. The default is a weak view of each stream."""
        return tuple(View(stream) for stream in self.streams)

    def scalar_names(self) -> tuple[str, ...]:
        """Returns the keys for which the config entry must have a float."""
        return ("weight",)

    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        """Computes the term.

        Args:
          context: The forward passes and the traced scalars of the step.

        Returns:
          The scalar loss over the global batch, and this device's metrics by name.
        """
        raise NotImplementedError

    def refresh(self, state: Any, target_logits: Callable[[], np.ndarray]) -> Any:
        """Updates the term's state on the host, after each epoch.

        Args:
          state: The term's variables of the collection "state", as NumPy arrays.
          target_logits: Computes the current logits [N, C] of the whole target stream.

        Returns:
          The state for the next epoch, with the same structure.
        """
        return state

    def refresh_from_outputs(self, state: Any, compute_output: OutputFunction) -> Any:
        """Generalizes `refresh` to the logits or features of any stream.

        Args:
          state: The term's variables of the collection "state", as NumPy arrays.
          compute_output: Evaluates the current model on a whole stream.

        Returns:
          The state for the next epoch, with the same structure.
        """
        return self.refresh(state, lambda: compute_output(TARGET_STREAM, "logits"))

    @nn.nowrap
    def has_refresh(self) -> bool:
        """Returns whether a subclass overrides `refresh` or `refresh_from_outputs`."""
        subclass = type(self)
        return (
            subclass.refresh is not Term.refresh
            or subclass.refresh_from_outputs is not Term.refresh_from_outputs
        )


def compute_ramp(progress: Array, start: Array, end: Array) -> Array:
    """Returns 0 until `progress` reaches `start`, then rises linearly to 1 at `end`."""
    return jnp.clip((progress - start) / jnp.maximum(end - start, _MIN_RAMP_LENGTH), 0, 1)


def create_mean_metric(values: Array, mask: Array | None = None) -> metrics.Average:
    """Creates a metric that averages `values` [N] where the boolean `mask` [N] is true."""
    return metrics.Average.from_model_output(values.astype(jnp.float32), mask)


def create_accuracy_metric(
    logits: Array, labels: Array, mask: Array | None = None
) -> metrics.Average:
    """Creates the accuracy metric of `logits` [N, C] and `labels` [N] where `mask` is true."""
    return create_mean_metric(logits.argmax(-1) == labels, mask)

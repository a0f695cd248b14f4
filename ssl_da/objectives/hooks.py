"""Terms that add no loss, but modify the examples, the feature maps or the weight update."""

import dataclasses
from collections.abc import Mapping

from jax import Array

from ssl_da.objectives.term import Term, View


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """One device's N examples of a view, before the forward pass.

    Attributes:
      view: The view that the examples belong to.
      num_classes: The number of classes of the run.
      num_domains: The number of domains of the run.
      progress: The completed fraction of training.
      axis_name: The device axis.
      domains: int32 [N].
      indices: int32 [N], the index of each example within its stream.
      keys: [N], a PRNG key for each example. All hooks receive the same keys.
      labels: int32 [N], or None for an unlabelled stream.
      weights: float32 [N], the weight of each example in supervised losses.
      hints: float32 [N, num_domains], the domain hints for a graph head, or None.
    """

    view: View
    num_classes: int
    num_domains: int
    progress: Array
    axis_name: str | None
    domains: Array
    indices: Array
    keys: Array
    labels: Array | None
    weights: Array
    hints: Array | None = None


class Hook(Term):
    """The base class of terms that request no view and contribute no loss."""

    def views(self) -> tuple[View, ...]:
        return ()

    def scalar_names(self) -> tuple[str, ...]:
        return ()


class Preparation(Hook):
    """Sets the weights or hints of examples before the forward pass."""

    def prepare(self, examples: Examples, scalars: Mapping[str, Array]) -> Examples:
        """Modifies the examples of one view. It is called for every view of the method.

        Args:
          examples: The examples of the view.
          scalars: The floats of the term's config entry.

        Returns:
          `examples`, with new `weights` or `hints`.
        """
        raise NotImplementedError


class StageTransform(Hook):
    """Transforms the feature maps between the backbone's stages, in training only."""

    def transform_maps(
        self, maps: Array, stage_index: int, examples: Examples, scalars: Mapping[str, Array]
    ) -> Array:
        """Transforms the maps of one view. It is called for each non-teacher view of `streams`.

        Args:
          maps: The output of a stage, [N, H, W, C].
          stage_index: The index of that stage, from 0.
          examples: The examples of the view.
          scalars: The floats of the term's config entry.

        Returns:
          Maps of the same shape.
        """
        raise NotImplementedError


class ParameterFreezing(Hook):
    """Excludes parameters from optimization. BatchNorm's running statistics still update."""

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """Returns whether to freeze a parameter, such as ("classifier", "head", "kernel")."""
        raise NotImplementedError


class WeightAveraging(Hook):
    """Keeps a running average of the classifier's variables, which evaluation then uses."""

    def compute_step_size(
        self, step: Array, total_steps: Array, scalars: Mapping[str, Array]
    ) -> Array:
        """Computes s in `average = s * variables + (1 - s) * average`, applied after each step.

        Args:
          step: The index of the step, from 0.
          total_steps: The length of the run.
          scalars: The floats of the term's config entry.

        Returns:
          A scalar: 1 restarts the average, 1 / (step + 1) is the uniform mean, and a constant is
          an exponential moving average.
        """
        raise NotImplementedError

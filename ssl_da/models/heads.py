"""The registry of classification heads, selected by `model.head`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Protocol

from jax import Array
from ml_collections import ConfigDict

from ssl_da.errors import create_unknown_name_error
from ssl_da.models import layers
from ssl_da.models.backbones import Backbone
from ssl_da.models.graph import GraphConfig, GraphHead, HeadInputs

HEAD_SCOPE = "head"
"""The name of the head's module in checkpoints."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadOutputs:
    """The result of applying a head.

    Attributes:
      logits: float32 [N, C].
      domain_logits: float32 [N, domains], if the head predicts domains.
      metrics: Vectors whose means are logged, by metric name.
    """

    logits: Array
    domain_logits: Array | None = None
    metrics: Mapping[str, Array] = dataclasses.field(default_factory=dict)


class Head(Protocol):
    """A hashable callable that creates and applies a module named `HEAD_SCOPE`."""

    def __call__(
        self, features: Array, inputs: HeadInputs | None, *, num_classes: int, backbone: Backbone
    ) -> HeadOutputs:
        """Applies the head, inside a compact method of the classifier.

        Args:
          features: float32 [N, D].
          inputs: The labels, domains and hints of a training batch; None in evaluation.
          num_classes: The number of classes, C.
          backbone: The backbone that produced `features`.

        Returns:
          The logits and any auxiliary outputs.
        """
        ...


def apply_linear_head(
    features: Array, inputs: HeadInputs | None, *, num_classes: int, backbone: Backbone
) -> HeadOutputs:
    """Implements `Head` with a dense layer. Tiled backbones take the maximum logit over tiles."""
    dense = layers.Dense(num_classes, backbone.head_init, name=HEAD_SCOPE)
    logits = dense(features.reshape(len(features) * backbone.tile_count, -1))
    if backbone.tile_count > 1:
        logits = logits.reshape(len(features), backbone.tile_count, -1).max(1)
    return HeadOutputs(logits=logits)


@dataclasses.dataclass(frozen=True)
class _GraphHeadAdapter:
    """Implements `Head` with SSG's graph network, which evaluation folds into a linear layer."""

    config: GraphConfig

    def __call__(
        self, features: Array, inputs: HeadInputs | None, *, num_classes: int, backbone: Backbone
    ) -> HeadOutputs:
        head = GraphHead(num_classes, features.shape[1], self.config, name=HEAD_SCOPE)
        if inputs is None:
            return HeadOutputs(logits=layers.matmul(features, head.fold_to_linear()))
        logits, domain_logits, edge_sums = head(features, inputs)
        return HeadOutputs(
            logits=logits,
            domain_logits=domain_logits,
            metrics={"graph/off_diagonal_mass": edge_sums},
        )


def create_graph_config(config: ConfigDict, num_domains: int) -> GraphConfig:
    """Returns the graph head's settings from `config.graph`, for `num_domains` domain nodes."""
    settings = {key: value for key, value in config.graph.items() if key != "node_decay"}
    return GraphConfig(num_domains, **settings)


HEADS: dict[str, Callable[[ConfigDict, int], Head]] = {
    "linear": lambda config, num_domains: apply_linear_head,
    "graph": lambda config, num_domains: _GraphHeadAdapter(
        create_graph_config(config, num_domains)
    ),
}
"""Factories by name. Each takes the run's config and its number of domains."""


def create_head(config: ConfigDict, num_domains: int) -> Head:
    """Creates the head that `config.model.head` names.

    Args:
      config: The config of the run.
      num_domains: The number of domains of the run.

    Returns:
      The head.

    Raises:
      UserError: If the name is not in `HEADS`.
    """
    if config.model.head not in HEADS:
        raise create_unknown_name_error("model.head", config.model.head, HEADS)
    return HEADS[config.model.head](config, num_domains)

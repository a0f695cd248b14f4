"""The graph head of SSG (Yuan et al., 2022).

A two-layer graph convolutional network maps one node per class and per domain to the weights of
a linear classifier.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from ssl_da.models import layers
from ssl_da.runtime.platform import is_cpu

_PROTOTYPE_MOMENTUM = 0.7
_MIN_BANDWIDTH = 1e-12


@dataclasses.dataclass(frozen=True)
class GraphConfig:
    """Holds the keys of `config.graph` that define the head, and the number of domain nodes.

    Attributes:
      num_domains: The number of domain nodes.
      sigma: The standard deviation of the Gaussian kernel that weights the edges.
      live: Whether to derive the bandwidth from the node distances instead of from `sigma`.
      prototypes: Whether the nodes are moving averages of features instead of parameters.
      dropout: The dropout rate of the hidden layer.
      hint_after: Whether domain hints are added to the network's output instead of its input.
    """

    num_domains: int
    sigma: float = 0.005
    live: bool = False
    prototypes: bool = False
    dropout: float = 0.5
    hint_after: bool = False


@dataclasses.dataclass(frozen=True)
class HeadInputs:
    """Holds the inputs of the head that exist only in training.

    Attributes:
      labels: Class indices [N]; -1 for an unlabelled image.
      domains: Domain indices [N].
      hints: [N, num_domains]: the value that each image adds to every coordinate of each domain
        node, or None for no hints.
      key: The PRNG key for dropout, identical on all devices.
      axis_name: The device axis to reduce over, or None for a single device.
    """

    labels: Array
    domains: Array
    hints: Array | None
    key: Array
    axis_name: str | None = None


def compute_adjacency(nodes: Array, graph: GraphConfig) -> Array:
    """Computes the edge weights exp(-d / (2 sigma^2)).

    Here d is the mean squared difference of two nodes' coordinates. With `graph.live`,
    2 sigma^2 = mean(d) / ln(M - 1), so that each node's edges to other nodes sum to about 1.

    Args:
      nodes: Float32 [M, D].
      graph: Supplies `sigma` and `live`.

    Returns:
      A symmetric matrix [M, M] with a unit diagonal.
    """
    node_count = len(nodes)
    centred = nodes - nodes.mean(0)
    gram = layers.matmul(centred, centred.T) / nodes.shape[1]
    distances = jnp.maximum(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram, 0)
    # A small bandwidth would amplify rounding errors on the diagonal.
    distances = jnp.where(jnp.eye(node_count, dtype=bool), 0, distances)
    bandwidth: Array | float = 2 * graph.sigma**2
    if graph.live:
        mean_distance = distances.sum() / (node_count * (node_count - 1))
        bandwidth = jnp.maximum(mean_distance / math.log(node_count - 1), _MIN_BANDWIDTH)
    return jnp.exp(-distances / bandwidth)


def _normalize_adjacency(adjacency: Array) -> Array:
    """Computes D^-1/2 (A + I) D^-1/2, as in Kipf and Welling, 2017."""
    with_self_loops = adjacency + jnp.eye(len(adjacency))
    inverse_root_degrees = lax.rsqrt(with_self_loops.sum(1))
    return inverse_root_degrees[:, None] * with_self_loops * inverse_root_degrees


def _compute_hinted_scores(
    *, hidden: Array, slopes: Array, dropout_mask: Array, shifts: Array, queries: Array
) -> Array:
    """Computes [N, M]: each image's query times each node's hidden layer, shifted by the hints."""

    def score_image(inputs: tuple[Array, Array]) -> Array:
        shift, query = inputs
        return (nn.relu(hidden + shift[:, None] * slopes) * dropout_mask * query).sum(1)

    if not is_cpu():
        return jax.vmap(score_image)((shifts, queries))
    # The hidden layer of a single image fits in the CPU cache.
    return lax.map(jax.checkpoint(score_image), (shifts, queries))


class GraphHead(nn.Module):
    """Computes logit j as the dot product of the features with the network's output for node j.

    The class nodes precede the domain nodes.

    Attributes:
      num_classes: The number of class nodes.
      width: The feature dimension D, which is also that of the nodes and the hidden layer.
      graph: The graph's configuration.
    """

    num_classes: int
    width: int
    graph: GraphConfig

    def setup(self) -> None:
        node_shape = (self.num_classes + self.graph.num_domains, self.width)
        if self.graph.prototypes:
            self.prototype_nodes = self.variable("state", "nodes", jnp.zeros, node_shape)
        else:
            self.learned_nodes = self.param("nodes", nn.initializers.uniform(1), node_shape)
        initializer = layers.create_torch_initializer(self.width)
        kernel_shape = (self.width, self.width)
        self.kernels = [self.param(f"kernel{i}", initializer, kernel_shape) for i in (1, 2)]
        self.biases = [self.param(f"bias{i}", initializer, (self.width,)) for i in (1, 2)]

    def _get_nodes(self) -> Array:
        return self.prototype_nodes.value if self.graph.prototypes else self.learned_nodes

    def _update_prototypes(self, features: Array, inputs: HeadInputs) -> Array:
        """Moves each node with images in the batch towards their mean feature, differentiably."""
        class_membership = jax.nn.one_hot(inputs.labels, self.num_classes)
        domain_membership = jax.nn.one_hot(inputs.domains, self.graph.num_domains)
        membership = jnp.hstack([class_membership, domain_membership])
        sums = layers.matmul(membership.T, features)
        counts = membership.sum(0)[:, None]
        if inputs.axis_name:
            sums, counts = lax.psum((sums, counts), inputs.axis_name)
        previous_nodes = self.prototype_nodes.value
        batch_means = sums / jnp.maximum(counts, 1)
        updated_nodes = previous_nodes + (1 - _PROTOTYPE_MOMENTUM) * (batch_means - previous_nodes)
        nodes = jnp.where(counts > 0, updated_nodes, previous_nodes)
        if not self.is_initializing():
            self.prototype_nodes.value = nodes
        return nodes

    def _apply_first_layer(self, nodes: Array) -> tuple[Array, Array, Array]:
        """Returns the adjacency, its normalized form, and the hidden layer before the ReLU."""
        adjacency = compute_adjacency(lax.stop_gradient(nodes), self.graph)
        propagation = _normalize_adjacency(adjacency)
        hidden = layers.matmul(propagation, layers.matmul(nodes, self.kernels[0]))
        return adjacency, propagation, hidden + self.biases[0]

    def fold_to_linear(self) -> Array:
        """Returns the kernel [D, num_classes] of the equivalent linear head without hints."""
        _, propagation, hidden = self._apply_first_layer(self._get_nodes())
        class_hidden = layers.matmul(propagation[: self.num_classes], nn.relu(hidden))
        return (layers.matmul(class_hidden, self.kernels[1]) + self.biases[1]).T

    def __call__(self, features: Array, inputs: HeadInputs) -> tuple[Array, Array, Array]:
        """Runs the head in training mode.

        Args:
          features: Float32 [N, D].
          inputs: The labels, domains and hints of the images.

        Returns:
          Class logits [N, num_classes], domain logits [N, num_domains], and each node's total edge
          weight to other nodes, [num_classes + num_domains].
        """
        graph, hints = self.graph, inputs.hints
        nodes = self._update_prototypes(features, inputs) if graph.prototypes else self._get_nodes()
        adjacency, propagation, hidden = self._apply_first_layer(nodes)
        keep_probability = 1 - graph.dropout
        keep_mask = jax.random.bernoulli(inputs.key, keep_probability, hidden.shape)
        dropout_mask = keep_mask / keep_probability
        # The second layer is linear, so its kernel is applied once to each image's features.
        queries = layers.matmul(features, self.kernels[1].T)
        if hints is None or graph.hint_after:
            node_scores = layers.matmul(queries, (nn.relu(hidden) * dropout_mask).T)
        else:
            # A hint adds a scalar to a node, so its effect on the first layer has a closed form.
            shifts = layers.matmul(hints, propagation[self.num_classes :])
            node_scores = _compute_hinted_scores(
                hidden=hidden,
                slopes=self.kernels[0].sum(0),
                dropout_mask=dropout_mask,
                shifts=shifts,
                queries=queries,
            )
        logits = layers.matmul(node_scores, propagation)
        logits += (features * self.biases[1]).sum(1, keepdims=True)
        class_logits, domain_logits = jnp.split(logits, [self.num_classes], axis=1)
        if hints is not None and graph.hint_after:
            domain_logits += hints * features.sum(1, keepdims=True)
        return class_logits, domain_logits, adjacency.sum(1) - 1

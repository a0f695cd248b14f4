"""A NumPy implementation of SSG's graph head that runs the whole network for each image."""

import numpy as np


def compute_reference_adjacency(nodes, config):
    """Computes the Gaussian edge weights [K, K] of `nodes` [K, D] for a `GraphConfig`."""
    distances = ((nodes[:, None] - nodes).astype(float) ** 2).mean(-1)
    if config.live:
        off_diagonal = distances[~np.eye(len(nodes), dtype=bool)]
        bandwidth = off_diagonal.mean() / np.log(len(nodes) - 1)
    else:
        bandwidth = 2 * config.sigma**2
    return np.exp(-distances / bandwidth)


def compute_reference_logits(features, hints, nodes, params, config):
    """Computes the logits of a graph head without dropout.

    Args:
      features: Image features [N, D].
      hints: Offsets that each image adds to the domain nodes, [N, num_domains].
      nodes: Class nodes followed by domain nodes, [K, D].
      params: Kernels and biases of the two graph convolutions.
      config: The `GraphConfig`.

    Returns:
      Class logits followed by domain logits, [N, K].
    """
    adjacency = compute_reference_adjacency(nodes, config) + np.eye(len(nodes))
    inverse_sqrt_degree = np.diag(adjacency.sum(1) ** -0.5)
    normalized_adjacency = inverse_sqrt_degree @ adjacency @ inverse_sqrt_degree
    logits = []
    for image_features, hint in zip(features, hints, strict=True):
        offsets = np.concatenate([np.zeros(len(nodes) - len(hint)), hint])[:, None]
        inputs = nodes if config.hint_after else nodes + offsets
        hidden = np.maximum(normalized_adjacency @ inputs @ params["kernel1"] + params["bias1"], 0)
        outputs = normalized_adjacency @ hidden @ params["kernel2"] + params["bias2"]
        if config.hint_after:
            outputs = outputs + offsets
        logits.append(outputs @ image_features)
    return np.array(logits)

"""Tests of SSG's graph head against a NumPy reference."""

import dataclasses

import jax
import numpy as np
import pytest
from graph_reference import compute_reference_adjacency, compute_reference_logits

from ssl_da.models.graph import GraphConfig, GraphHead, HeadInputs, compute_adjacency

NUM_CLASSES = 4
NUM_DOMAINS = 3
FEATURE_SIZE = 20
KEY = jax.random.key(0)
FEATURES = np.random.default_rng(0).normal(size=(6, FEATURE_SIZE)).astype(np.float32)
HINTS = np.random.default_rng(1).choice([-0.4, 0, 0.4], (6, NUM_DOMAINS)).astype(np.float32)
HEAD_INPUTS = HeadInputs(
    labels=np.array([0, 0, 2, 1, -1, -1]),
    domains=np.array([0, 0, 1, 1, 2, 2]),
    hints=HINTS,
    key=KEY,
)


def initialize_head(config):
    head = GraphHead(NUM_CLASSES, FEATURE_SIZE, config)
    return head, jax.device_get(jax.jit(lambda: head.init(KEY, FEATURES, HEAD_INPUTS))())


@pytest.mark.parametrize(
    "options", [{}, {"sigma": 0.3}, {"live": True}, {"live": True, "hint_after": True}]
)
def test_graph_head_matches_reference(options):
    config = GraphConfig(NUM_DOMAINS, dropout=0.0, **options)
    head, variables = initialize_head(config)
    params = variables["params"]
    nodes = params["nodes"]

    @jax.jit
    def apply_head(variables, hints):
        return head.apply(variables, FEATURES, dataclasses.replace(HEAD_INPUTS, hints=hints))

    *logits, _ = apply_head(variables, HINTS)
    expected = compute_reference_logits(FEATURES, HINTS, nodes, params, config)
    np.testing.assert_allclose(np.hstack(logits), expected, atol=1e-5)

    *logits, off_diagonal_mass = apply_head(variables, None)
    expected = compute_reference_logits(FEATURES, np.zeros_like(HINTS), nodes, params, config)
    np.testing.assert_allclose(np.hstack(logits), expected, atol=1e-5)
    expected_mass = compute_reference_adjacency(nodes, config).sum(1) - 1
    np.testing.assert_allclose(off_diagonal_mass, expected_mass, atol=1e-5)

    linear_logits = FEATURES @ head.apply(variables, method="fold_to_linear")
    np.testing.assert_allclose(linear_logits, expected[:, :NUM_CLASSES], atol=1e-5)


def test_only_live_graph_has_edges_at_domainnet_size():
    nodes = np.random.default_rng(0).random((345 + 6, 1000), np.float32)
    np.testing.assert_array_equal(compute_adjacency(nodes, GraphConfig(6)), np.eye(len(nodes)))
    off_diagonal_mass = compute_adjacency(nodes, GraphConfig(6, live=True)).sum(1) - 1
    assert off_diagonal_mass.mean() == pytest.approx(1, abs=0.1)


def test_hinted_batch_costs_fewer_flops_than_two_graph_networks():
    batch_size, num_classes, num_domains, feature_size = 96, 345, 6, 1000
    head = GraphHead(num_classes, feature_size, GraphConfig(num_domains))
    head_inputs = HeadInputs(
        labels=np.zeros(batch_size, int),
        domains=np.zeros(batch_size, int),
        hints=np.zeros((batch_size, num_domains), np.float32),
        key=KEY,
    )
    features = np.zeros((batch_size, feature_size), np.float32)
    variables = jax.eval_shape(lambda: head.init(KEY, features, head_inputs))
    apply_head = jax.jit(lambda variables, features: head.apply(variables, features, head_inputs))
    flops = apply_head.lower(variables, features).cost_analysis()["flops"]
    flops_per_layer = 2 * (num_classes + num_domains) * feature_size**2
    flops_per_network = 2 * flops_per_layer
    assert flops < 2 * flops_per_network


def test_prototypes_are_moving_averages_of_batch_means():
    config = GraphConfig(NUM_DOMAINS, prototypes=True, dropout=0.0)
    head, variables = initialize_head(config)
    assert not variables["state"]["nodes"].any()
    shape = (NUM_CLASSES + NUM_DOMAINS, FEATURE_SIZE)
    initial_nodes = np.random.default_rng(2).random(shape, np.float32)
    variables["state"]["nodes"] = initial_nodes
    (*logits, _), updated = head.apply(variables, FEATURES, HEAD_INPUTS, mutable=["state"])

    expected_nodes = initial_nodes.copy()
    rows_by_node = {0: [0, 1], 1: [3], 2: [2], 4: [0, 1], 5: [2, 3], 6: [4, 5]}
    for node, rows in rows_by_node.items():
        expected_nodes[node] = 0.7 * initial_nodes[node] + 0.3 * FEATURES[rows].mean(0)
    np.testing.assert_allclose(updated["state"]["nodes"], expected_nodes, atol=1e-6)
    expected_logits = compute_reference_logits(
        FEATURES, HINTS, expected_nodes, variables["params"], config
    )
    np.testing.assert_allclose(np.hstack(logits), expected_logits, atol=1e-5)

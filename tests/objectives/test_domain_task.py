"""Tests of SSG's domain task, mask token and total loss."""

import jax
import numpy as np
import pytest
from graph_reference import compute_reference_logits
from helpers import TINY_OVERRIDES, load_latest_variables, make_images
from pixel_classifier import (
    NO_AUGMENTATION_OVERRIDES,
    PixelClassifier,
    apply_dense,
    build_method,
    make_batches,
)
from scipy.special import log_softmax, softmax

import ssl_da
from ssl_da.models.graph import GraphConfig
from ssl_da.models.heads import create_head
from ssl_da.objectives.domain_task import DomainMasking
from ssl_da.objectives.hooks import Examples
from ssl_da.objectives.method import StreamSpec
from ssl_da.objectives.registry import get_loss_scalars
from ssl_da.objectives.term import View
from ssl_da.storage.metrics_log import read_metrics

NUM_CLASSES = 4
NUM_DOMAINS = 3
KEY = jax.random.key(0)


def make_unmasked_hints(domains, magnitude):
    """Returns [N, NUM_DOMAINS]: `magnitude` at each image's domain, `-magnitude` elsewhere."""
    return np.where(np.eye(NUM_DOMAINS)[domains], magnitude, -magnitude)


@pytest.mark.parametrize("mask_ratio", [0.0, 0.5, 0.95, 1.0])
def test_hints_are_masked_independently_and_signed_by_domain(mask_ratio):
    example_count = 3000
    domains = np.arange(example_count) % NUM_DOMAINS
    examples = Examples(
        view=View("target"),
        num_classes=NUM_CLASSES,
        num_domains=NUM_DOMAINS,
        progress=0.0,
        axis_name=None,
        domains=domains,
        indices=np.arange(example_count),
        keys=jax.random.split(KEY, example_count),
        labels=None,
        weights=np.ones(example_count),
    )
    scalars = {"mask_ratio": mask_ratio, "hint": 0.25}
    hints = DomainMasking(streams=()).prepare(examples, scalars).hints
    is_masked = hints == 0
    assert is_masked.mean() == pytest.approx(mask_ratio, abs=0.02)
    assert is_masked.all(1).mean() == pytest.approx(mask_ratio**NUM_DOMAINS, abs=0.02)
    assert (is_masked | (hints == make_unmasked_hints(domains, 0.25))).all()


@pytest.mark.parametrize(
    ("variant", "entropy_weight", "domain_weight", "hint_magnitude"),
    [
        ("mask_0", 5, 0.1, 0.1),
        ("no_mask_token", 5, 0.1, 0),
        ("linear_heads", 5, 0.1, 0),
        ("source_target_loss", 5, 0, 0),
        ("source_loss", 0, 0, 0),
    ],
)
def test_loss_matches_equations_6_to_8(variant, entropy_weight, domain_weight, hint_magnitude):
    overrides = NO_AUGMENTATION_OVERRIDES | {"graph.dropout": 0.0}
    config = ssl_da.load_config(f"office31_ssg:{variant}", overrides)
    classifier = PixelClassifier("digits", NUM_CLASSES, head=create_head(config, NUM_DOMAINS))
    streams = (
        StreamSpec(name="source", is_labelled=True, group_count=2),
        StreamSpec(name="target", is_labelled=False),
    )
    method = build_method(config, classifier, streams=streams, num_domains=NUM_DOMAINS)
    images = np.random.default_rng(0).integers(0, 256, (6, 6, 6, 3), np.uint8)
    labels = np.array([0, 0, 2, 1])
    domains = np.array([0, 0, 1, 1, 2, 2])
    batches = make_batches(
        images[:4], labels, images[4:], source_domains=domains[:4], target_domains=domains[4:]
    )
    (loss, _), variables = jax.jit(method.init_with_output)(
        KEY, batches, KEY, get_loss_scalars(config), 0.0
    )

    params = jax.device_get(variables["params"])
    head = params["classifier"]["head"]
    features = images.reshape(6, -1) / 255
    if config.model.head == "graph":
        hints = make_unmasked_hints(domains, hint_magnitude)
        graph_config = GraphConfig(NUM_DOMAINS)
        logits = compute_reference_logits(features, hints, head["nodes"], head, graph_config)
        class_logits, domain_logits = np.split(logits, [NUM_CLASSES], axis=1)
    else:
        class_logits = apply_dense(head, features)
        domain_logits = apply_dense(params["domain_task"]["head"], features)
    log_probabilities = log_softmax(class_logits, axis=1)
    class_loss = -log_probabilities[range(4), labels].mean()
    domain_loss = -log_softmax(domain_logits, axis=1)[range(6), domains].mean()
    # SSG averages the entropy over classes as well as over target images.
    entropy = -(np.exp(log_probabilities) * log_probabilities)[4:].mean()
    expected = class_loss + domain_weight * domain_loss + entropy_weight * entropy
    assert loss == pytest.approx(expected, rel=1e-5)


def test_inference_uses_no_domain_hints(tmp_path):
    # With a live graph and large, unmasked hints, a hint would change the class probabilities.
    overrides = TINY_OVERRIDES | {
        "loss.domain_masking.mask_ratio": 0.0,
        "loss.domain_masking.hint": 1.0,
        "train.learning_rate": 1e-3,
        "train.select": "last",
    }
    target_images, _ = make_images(2)
    model = ssl_da.fit(
        [make_images(0), make_images(1)],
        target_images,
        config="office31_ssg:ssg_live_graph",
        overrides=overrides,
        workdir=tmp_path,
    )
    head = load_latest_variables(tmp_path)["params"]["classifier"]["head"]
    images = target_images[:2]
    features = model.features(images)

    def compute_probabilities(hint):
        graph_config = GraphConfig(NUM_DOMAINS, live=True)
        logits = compute_reference_logits(features, [hint] * 2, head["nodes"], head, graph_config)
        return softmax(logits[:, : len(model.classes)], axis=1)

    unhinted_probabilities = compute_probabilities([0, 0, 0])
    np.testing.assert_allclose(model.predict_proba(images), unhinted_probabilities, atol=1e-5)
    assert np.abs(compute_probabilities([-1, -1, 1]) - unhinted_probabilities).max() > 1e-3
    assert read_metrics(tmp_path / "metrics.jsonl")[0]["graph/off_diagonal_mass"] > 0.5
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    # The two sources have 66 training images in total, and a step takes 8 from each.
    assert model.results["steps"] == 3 * (66 // 16)

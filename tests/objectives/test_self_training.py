"""Tests of the self-training term against NumPy."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from ssl_da.objectives.self_training import SelfTraining
from ssl_da.objectives.term import Context, LabelledPass, Pass

BATCH_SIZE = 5


def create_pass(features, logits, labels=None):
    fields = {
        "features": features,
        "logits": logits,
        "domains": None,
        "indices": None,
        "keys": None,
        "pretext_labels": {},
        "domain_logits": None,
        "has_hint": None,
    }
    if labels is None:
        return Pass(**fields)
    return LabelledPass(**fields, labels=labels, weights=None)


def compute_cross_entropy(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(BATCH_SIZE), labels].mean()


@pytest.mark.parametrize(("progress", "student_weight"), [(0.1, 0), (0.3, 0.4), (0.9, 1)])
def test_student_loss_ramps_up_and_teacher_trains_on_source_only(progress, student_weight):
    rng = np.random.default_rng(0)
    # The first axis indexes the views: source, student and teacher.
    features = rng.normal(size=(3, BATCH_SIZE, 4))
    logits = rng.normal(size=(3, BATCH_SIZE, 3))
    teacher_head = {"kernel": rng.normal(size=(4, 3)), "bias": rng.normal(size=3)}
    labels = rng.integers(3, size=BATCH_SIZE)
    term = SelfTraining(streams=("target",))
    source_view, student_view, teacher_view = term.views()

    def compute_loss(teacher_head, features):
        passes = {
            source_view: create_pass(features[0], logits[0], labels),
            student_view: create_pass(features[1], logits[1]),
            teacher_view: create_pass(features[2], logits[2]),
        }
        context = Context(
            passes=passes, scalars={"start": 0.2}, progress=progress, axis_name=None, num_domains=2
        )
        loss, _ = term.apply({"params": {"head": teacher_head}}, context)
        return loss

    compute_loss_and_gradients = jax.jit(jax.value_and_grad(compute_loss, argnums=(0, 1)))
    loss, (head_gradients, feature_gradients) = compute_loss_and_gradients(teacher_head, features)

    teacher_logits = features @ teacher_head["kernel"] + teacher_head["bias"]
    teacher_loss = compute_cross_entropy(teacher_logits[0], labels)
    student_loss = compute_cross_entropy(logits[1], teacher_logits[2].argmax(1))
    assert loss == pytest.approx(teacher_loss + student_weight * student_loss, rel=1e-5)
    source_residuals = softmax(teacher_logits[0], axis=1) - np.eye(3)[labels]
    np.testing.assert_allclose(head_gradients["bias"], source_residuals.mean(0), atol=1e-5)
    assert not feature_gradients.any()

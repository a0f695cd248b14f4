"""Self-training on target pseudo-labels from a source-only teacher head."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ssl_da import losses
from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM
from ssl_da.models import layers
from ssl_da.objectives.term import (
    Context,
    Metrics,
    Term,
    View,
    compute_ramp,
    create_accuracy_metric,
)

_RAMP_LENGTH = 0.25


class SelfTraining(Term):
    """Trains the class head on pseudo-labels, whose weight ramps up from the progress `start`.

    The teacher is a separate head, because a head that trains on its own pseudo-labels drifts.
    Pseudo-labels are not balanced, because that harms targets with skewed or missing classes.
    """

    def views(self) -> tuple[View, ...]:
        return View(SOURCE_STREAM), View(TARGET_STREAM), View(TARGET_STREAM, teacher=True)

    def scalar_names(self) -> tuple[str, ...]:
        return "weight", "start"

    @nn.compact
    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        source_view, student_view, teacher_view = self.views()
        source = context.get_labelled_pass(source_view)
        student = context.passes[student_view]

        teacher_head = layers.Dense(source.logits.shape[1], name="head")
        source_logits = teacher_head(jax.lax.stop_gradient(source.features))
        teacher_loss = losses.cross_entropy(
            source_logits, source.labels, source.untouched(), context.axis_name
        )

        pseudo_labels = jnp.argmax(teacher_head(context.passes[teacher_view].features), -1)
        mask = student.untouched()
        student_loss = losses.cross_entropy(student.logits, pseudo_labels, mask, context.axis_name)
        start = context.scalars["start"]
        student_weight = compute_ramp(context.progress, start, start + _RAMP_LENGTH)
        agreement = create_accuracy_metric(student.logits, pseudo_labels, mask)
        return teacher_loss + student_weight * student_loss, {"agreement": agreement}

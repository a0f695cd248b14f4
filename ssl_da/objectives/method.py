"""A method: a classifier, the views that its terms request, and the weighted sum of the terms."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct
from jax import Array

from ssl_da import transforms
from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM, Batch, LabelledBatch
from ssl_da.errors import UserError
from ssl_da.models import layers
from ssl_da.models.classifier import Classifier
from ssl_da.models.graph import HeadInputs
from ssl_da.models.heads import HeadOutputs
from ssl_da.objectives.encoder import Encoder
from ssl_da.objectives.hooks import Examples, Hook, Preparation, StageTransform
from ssl_da.objectives.pretext import Pretext
from ssl_da.objectives.term import (
    Context,
    LabelledPass,
    Metrics,
    Pass,
    Term,
    View,
    compute_ramp,
    create_mean_metric,
)
from ssl_da.runtime import parallel
from ssl_da.transforms.geometry import resize

CLASSIFIER_SCOPE = "classifier"
"""The name of the classifier's module in checkpoints."""


@struct.dataclass(kw_only=True)
class LossScalars:
    """The traced hyperparameters of a method, which can change without recompilation.

    Attributes:
      beta: The probability that no pretext task is drawn for an image.
      terms: The floats of each config entry, by term name.
    """

    beta: Any
    terms: Mapping[str, Mapping[str, Any]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamSpec:
    """The static description of a stream's batches.

    Attributes:
      name: The stream name.
      is_labelled: Whether its batches are `LabelledBatch`.
      group_count: The number of batches per step. Each has its own BatchNorm statistics.
    """

    name: str
    is_labelled: bool
    group_count: int = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ViewBatch:
    """The augmented inputs of a view, with the per-example values that accompany them."""

    inputs: Array
    group_count: int
    examples: Examples
    pretext_labels: Mapping[str, Array]
    network_keys: Array
    term_keys: Array


class Method(nn.Module):
    """Computes the training loss.

    Attributes:
      classifier: The model being trained.
      terms: The loss terms and hooks, as (name, term) pairs.
      encoder: Turns the streams' inputs into features.
      streams: The streams. Their order is the order of the forward passes, and so of the updates
        to BatchNorm's running statistics.
      num_domains: The number of domains of the run.
      axis_name: The device axis, or None outside `pmap`.
    """

    classifier: Classifier
    terms: tuple[tuple[str, Term], ...]
    encoder: Encoder
    streams: tuple[StreamSpec, ...] = (
        StreamSpec(name=SOURCE_STREAM, is_labelled=True),
        StreamSpec(name=TARGET_STREAM, is_labelled=False),
    )
    num_domains: int = 2
    axis_name: str | None = None

    @property
    def stream_names(self) -> list[str]:
        """The names of `streams`."""
        return [stream.name for stream in self.streams]

    @nn.nowrap
    def get_views(self) -> list[View]:
        """Returns the distinct views of all terms, in stream order and with teacher views last."""
        views = dict.fromkeys(view for _, term in self.terms for view in term.views())
        return sorted(views, key=lambda view: (view.teacher, self.stream_names.index(view.stream)))

    @nn.nowrap
    def get_terms[T: Term](self, term_type: type[T]) -> dict[str, T]:
        """Returns the unbound terms that are instances of `term_type`, by name."""
        return _filter_terms(dict(self.terms), term_type)

    @nn.compact
    def __call__(
        self, batches: Mapping[str, Batch], key: Array, scalars: LossScalars, progress: Array
    ) -> tuple[Array, Metrics]:
        """Computes the loss of one step.

        Args:
          batches: This device's batch of each stream.
          key: The PRNG key of the step, the same on every device.
          scalars: The traced hyperparameters.
          progress: The completed fraction of training.

        Returns:
          The scalar loss over the global batch, and this device's metrics by name.
        """
        terms = {name: term.copy(name=name) for name, term in self.terms}
        views = self.get_views()
        view_batches = [
            self._create_view_batch(
                view,
                batches[view.stream],
                key=jax.random.fold_in(key, view_index),
                terms=terms,
                scalars=scalars,
                progress=progress,
            )
            for view_index, view in enumerate(views)
        ]
        features = self._encode_views(view_batches, _filter_terms(terms, StageTransform), scalars)
        head_inputs = self._create_head_inputs(view_batches, jax.random.fold_in(key, len(views)))
        head_outputs = self.classifier.apply_head(features, head_inputs)
        passes = _split_into_passes(view_batches, features, head_outputs)

        total_loss = jnp.zeros(())
        metrics = {name: create_mean_metric(x) for name, x in head_outputs.metrics.items()}
        for name, term in terms.items():
            if isinstance(term, Hook):
                continue
            context = Context(
                passes=passes,
                scalars=scalars.terms[name],
                progress=progress,
                axis_name=self.axis_name,
                num_domains=self.num_domains,
            )
            loss, term_metrics = term(context)
            total_loss += _compute_term_weight(context.scalars, progress) * loss
            term_metrics = {"loss": create_mean_metric(loss[None]), **term_metrics}
            metrics |= {f"{name}/{suffix}": metric for suffix, metric in term_metrics.items()}
        return total_loss, {"loss": create_mean_metric(total_loss[None]), **metrics}

    @nn.compact
    def check_pretext_predictions(
        self, term_name: str, stored_images: Array, labels: Array
    ) -> Array:
        """Evaluates a pretext task.

        Args:
          term_name: The name of a `Pretext` term.
          stored_images: Decoded images, uint8 [N, S, S, 3].
          labels: int32 [N], the transform to apply to each image.

        Returns:
          bool [N], whether the term's head predicts the label.
        """
        term = self.get_terms(Pretext)[term_name].copy(name=term_name)
        images = resize(stored_images, self.encoder.image_size, axes=(1, 2)) / 255
        features = self.classifier.encode(term.transform(images, labels))
        return term.compute_logits(features).argmax(-1) == labels

    def _create_view_batch(
        self,
        view: View,
        batch: Batch,
        *,
        key: Array,
        terms: Mapping[str, Term],
        scalars: LossScalars,
        progress: Array,
    ) -> _ViewBatch:
        example_count = len(batch.inputs)
        group_count = self.streams[self.stream_names.index(view.stream)].group_count
        positions = parallel.get_global_positions(example_count, group_count, self.axis_name)
        keys = jax.vmap(lambda index: jax.random.split(jax.random.fold_in(key, index), 5))(
            positions
        )
        augment_keys, pretext_keys, term_keys, network_keys, hook_keys = keys.T

        inputs = self.encoder.create_view_inputs(view, batch.inputs, augment_keys)
        pretext_terms = {
            name: term
            for name, term in _filter_terms(terms, Pretext).items()
            if view in term.views()
        }
        pretext_labels = _draw_pretext_labels(pretext_terms, pretext_keys, scalars.beta)
        for name, term in pretext_terms.items():
            inputs = term.transform(inputs, pretext_labels[name])

        examples = Examples(
            view=view,
            num_classes=self.classifier.num_classes,
            num_domains=self.num_domains,
            progress=progress,
            axis_name=self.axis_name,
            domains=batch.domains,
            indices=batch.indices,
            keys=hook_keys,
            labels=batch.labels if isinstance(batch, LabelledBatch) else None,
            weights=jnp.ones(example_count),
        )
        for name, preparation in _filter_terms(terms, Preparation).items():
            examples = preparation.prepare(examples, scalars.terms[name])
        return _ViewBatch(
            inputs=inputs,
            group_count=group_count,
            examples=examples,
            pretext_labels=pretext_labels,
            network_keys=network_keys,
            term_keys=term_keys,
        )

    def _encode_views(
        self,
        view_batches: Sequence[_ViewBatch],
        stage_transforms: Mapping[str, StageTransform],
        scalars: LossScalars,
    ) -> Array:
        """Returns the concatenated features of all views, from as few passes as is efficient."""
        students = [batch for batch in view_batches if not batch.examples.view.teacher]
        teachers = view_batches[len(students) :]
        if self.encoder.can_share_forward_pass([batch.inputs.shape for batch in students]):
            batches_by_pass = [students]
        else:
            batches_by_pass = [[batch] for batch in students]

        features = []
        for batches in batches_by_pass:
            stage_hook = _StageHook(stage_transforms, [b.examples for b in batches], scalars)
            training = layers.LayerContext(
                jnp.concatenate([batch.network_keys for batch in batches]),
                sum(batch.group_count for batch in batches),
                axis_name=self.axis_name,
                stage_hook=stage_hook if stage_transforms else None,
            )
            inputs = jnp.concatenate([batch.inputs for batch in batches])
            features.append(self.encoder.encode(self.classifier, inputs, training))
            if stage_transforms and not stage_hook.was_called:
                raise UserError(
                    f"loss.{next(iter(stage_transforms))} requires a fine-tuned backbone with "
                    f"stages, such as resnet18; got model.backbone={self.classifier.backbone!r}, "
                    "which is frozen or has none."
                )
        for batch in teachers:
            teacher_features = self.encoder.encode(self.classifier, batch.inputs, None)
            features.append(jax.lax.stop_gradient(teacher_features))
        return jnp.concatenate(features)

    def _create_head_inputs(self, view_batches: Sequence[_ViewBatch], key: Array) -> HeadInputs:
        all_examples = [batch.examples for batch in view_batches]
        labels = [
            jnp.full_like(examples.domains, -1) if examples.labels is None else examples.labels
            for examples in all_examples
        ]
        hints = [examples.hints for examples in all_examples if examples.hints is not None]
        return HeadInputs(
            labels=jnp.concatenate(labels),
            domains=jnp.concatenate([examples.domains for examples in all_examples]),
            hints=jnp.concatenate(hints) if hints else None,
            key=key,
            axis_name=self.axis_name,
        )


@dataclasses.dataclass(eq=False)
class _StageHook:
    """Applies stage transforms to each view separately, whether or not views share a pass."""

    terms: Mapping[str, StageTransform]
    view_examples: Sequence[Examples]
    scalars: LossScalars
    was_called: bool = False

    def __call__(self, stage_index: int, maps: Array) -> Array:
        self.was_called = True
        boundaries = np.cumsum([len(examples.domains) for examples in self.view_examples])[:-1]
        maps_by_view = jnp.split(layers.to_images(maps), boundaries)
        for view_index, examples in enumerate(self.view_examples):
            for name, term in self.terms.items():
                if examples.view.stream in term.streams:
                    maps_by_view[view_index] = term.transform_maps(
                        maps_by_view[view_index], stage_index, examples, self.scalars.terms[name]
                    ).astype(maps.dtype)
        return layers.from_images(jnp.concatenate(maps_by_view))


def _filter_terms[T: Term](terms: Mapping[str, Term], term_type: type[T]) -> dict[str, T]:
    return {name: term for name, term in terms.items() if isinstance(term, term_type)}


def _draw_pretext_labels(
    terms: Mapping[str, Pretext], keys: Array, beta: Array
) -> dict[str, Array]:
    if not terms:
        return {}
    label_counts = [term.num_labels() for term in terms.values()]
    draw_labels = functools.partial(
        transforms.draw_pretext_labels, beta=beta, label_counts=label_counts
    )
    return dict(zip(terms, jax.vmap(draw_labels)(keys).T, strict=True))


def _compute_term_weight(scalars: Mapping[str, Array], progress: Array) -> Array | float:
    weight = scalars.get("weight", 1.0)
    if "ramp_to" not in scalars:
        return weight
    return weight * compute_ramp(progress, scalars["ramp_from"], scalars["ramp_to"])


def _split_into_passes(
    view_batches: Sequence[_ViewBatch], features: Array, head_outputs: HeadOutputs
) -> dict[View, Pass]:
    passes: dict[View, Pass] = {}
    start = 0
    for batch in view_batches:
        examples, example_count = batch.examples, len(batch.inputs)
        rows = slice(start, start + example_count)
        start = rows.stop
        domain_logits = head_outputs.domain_logits
        forward_pass = Pass(
            features=features[rows],
            logits=head_outputs.logits[rows],
            domains=examples.domains,
            indices=examples.indices,
            keys=batch.term_keys,
            pretext_labels=batch.pretext_labels,
            domain_logits=None if domain_logits is None else domain_logits[rows],
            has_hint=(
                jnp.zeros(example_count, bool) if examples.hints is None else examples.hints.any(1)
            ),
        )
        if examples.labels is not None:
            forward_pass = LabelledPass(
                **vars(forward_pass), labels=examples.labels, weights=examples.weights
            )
        passes[examples.view] = forward_pass
    return passes

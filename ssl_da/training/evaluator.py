"""Evaluates the model of a run on the subsets of its task."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ssl_da import losses
from ssl_da.data.batch import TARGET_STREAM
from ssl_da.data.classes import UNLABELLED
from ssl_da.data.task import Subset
from ssl_da.inference import calibration
from ssl_da.inference.metrics import compute_accuracy_metrics, compute_label_free_scores
from ssl_da.inference.predictor import Predictor, map_batches
from ssl_da.objectives.method import Method
from ssl_da.objectives.pretext import Pretext
from ssl_da.runtime import parallel
from ssl_da.storage.weights import get_evaluation_variables
from ssl_da.training.data import TrainingData
from ssl_da.training.plan import Plan
from ssl_da.utils.trees import Variables

# The cost of some label-free scores is quadratic in the number of images.
_LABEL_FREE_SAMPLE_SIZE = 512
_INTERRUPT_SAMPLE_SIZE = 128


@functools.cache
def _compile_pretext_check(method: Method, term_name: str) -> Callable[..., Array]:
    def check_predictions(variables: Variables, stored_images: Array, labels: Array) -> Any:
        return method.apply(
            variables, term_name, stored_images, labels, method="check_pretext_predictions"
        )

    return parallel.pmap(check_predictions)


class Evaluator:
    """Evaluates checkpoints. Each `variables` argument is the method's variables, replicated."""

    def __init__(self, plan: Plan, data: TrainingData) -> None:
        self._plan = plan
        self._task = plan.task
        self._data = data

    def compute_output(
        self, variables: Variables, subset: Subset, output_name: str, *, ten_crop: bool = False
    ) -> np.ndarray:
        """Evaluates the classifier.

        Args:
          variables: The method's variables.
          subset: The N examples to evaluate, with N > 0.
          output_name: "logits", or "features" for the inputs of the head.
          ten_crop: Whether the logits average ten crops.

        Returns:
          float32 [N, C] or [N, D].
        """
        outputs = self._plan.encoder.evaluate(
            self._create_predictor(variables),
            self._data.stores[subset.pool],
            subset.indices,
            [output_name],
            ten_crop=ten_crop,
        )
        return outputs[output_name]

    def compute_inference_features(self, variables: Variables, subset: Subset) -> np.ndarray:
        """Returns the features [N, D] of a non-empty `subset`, as `Model.features` does."""
        if subset.pool in self._data.backbone_features:
            return self._data.backbone_features[subset.pool][subset.indices]
        return self.compute_output(variables, subset, "features")

    def compute_inference_logits(self, variables: Variables, subset: Subset) -> np.ndarray:
        """Returns the logits [N, C] of `subset`, with ten crops if `Model` will use them."""
        if not len(subset):
            return np.zeros((0, len(self._task.classes)), np.float32)
        ten_crop = self._plan.config.model.ten_crop
        return self.compute_output(variables, subset, "logits", ten_crop=ten_crop)

    def score_test_logits(self, logits: np.ndarray) -> dict[str, Any]:
        """Returns the accuracy metrics for the `logits` of `task.test`; empty without labels."""
        labels = self._task.test.get_labels()
        has_label = labels != UNLABELLED
        if not has_label.any():
            return {}
        return compute_accuracy_metrics(logits[has_label], labels[has_label], self._task.classes)

    def compute_validation_metrics(self, variables: Variables) -> dict[str, float]:
        """Returns the metrics that are logged with a checkpoint of `variables`, by name."""
        task, train_config = self._task, self._plan.config.train
        metrics: dict[str, float] = {}
        if train_config.score_pretext or not task.classes:
            accuracies = self._compute_pretext_accuracies(variables, task.validation)
            metrics |= {f"{name}/val_accuracy": value for name, value in accuracies.items()}
            if accuracies and not task.classes:
                metrics["val_accuracy"] = float(np.mean(list(accuracies.values())))
        if train_config.score_pretext:
            accuracies = self._compute_pretext_accuracies(variables, task.test)
            metrics |= {
                f"{name}/whole_target_accuracy": value for name, value in accuracies.items()
            }
        labelled_logits = {}
        for name, subset in {"val": task.validation, "check": task.check_set}.items():
            if task.classes and len(subset):
                logits = self.compute_output(variables, subset, "logits")
                metrics[f"{name}_accuracy"] = float((logits.argmax(-1) == subset.labels).mean())
                labelled_logits[subset.pool] = logits
        target_logits = np.zeros((0, len(task.classes)))
        if self._plan.is_adapting:
            sample = task.streams[TARGET_STREAM].sample(_LABEL_FREE_SAMPLE_SIZE)
            target_logits = self.compute_output(variables, sample, "logits")
            scores = compute_label_free_scores(target_logits)
            metrics |= {f"target/{name}": value for name, value in scores.items()}
        if train_config.calibrate and task.classes:
            metrics["temperature"] = self.fit_temperature(
                lambda subset: labelled_logits[subset.pool], target_logits
            )
        if train_config.oracle and (task.test.get_labels() != UNLABELLED).any():
            logits = self.compute_inference_logits(variables, task.test)
            metrics["oracle/target_accuracy"] = self.score_test_logits(logits)["accuracy"]
        return metrics

    def fit_temperature(
        self,
        get_logits: Callable[[Subset], np.ndarray],
        target_logits: np.ndarray,
        max_count: int | None = None,
    ) -> float:
        """Fits a checkpoint's temperature on the check set, or else on the validation images.

        Args:
          get_logits: Returns the checkpoint's logits [N, C] for a subset of either.
          target_logits: Its logits [M, C] for the target stream, from which partial adaptation
            estimates the class weights. M may be 0.
          max_count: The maximum number of labelled images to use. The default is all of them.

        Returns:
          The temperature; 1 without `train.calibrate` or without held-out labels.
        """
        task, config = self._task, self._plan.config
        subset = task.check_set if len(task.check_set) else task.validation
        if not (config.train.calibrate and len(subset)):
            return 1.0
        class_weights = None
        if "class_weights" in config.loss and subset is task.validation and len(target_logits):
            # Partial adaptation unlearns the classes that the target lacks, so exclude them.
            class_weights = losses.class_weights(target_logits)
        if max_count:
            subset = subset.sample(max_count)
        return calibration.fit_temperature(get_logits(subset), subset.get_labels(), class_weights)

    def compute_interrupt_metrics(self, variables: Variables) -> dict[str, float]:
        """Returns the temperature of an unvalidated checkpoint, quickly and from a small sample."""
        if not (self._plan.config.train.calibrate and self._task.classes):
            return {}

        def compute_logits(subset: Subset) -> np.ndarray:
            return self.compute_output(variables, subset, "logits")

        target_logits = np.zeros((0, len(self._task.classes)))
        if self._plan.is_adapting and "class_weights" in self._plan.config.loss:
            target = self._task.streams[TARGET_STREAM]
            target_logits = compute_logits(target.sample(_INTERRUPT_SAMPLE_SIZE))
        temperature = self.fit_temperature(compute_logits, target_logits, _INTERRUPT_SAMPLE_SIZE)
        return {"temperature": temperature}

    def refresh_term_states(self, variables: Variables) -> Variables:
        """Returns `variables` after each term has refreshed its state for the next epoch."""

        @functools.cache
        def compute_stream_output(stream_name: str, output_name: str) -> np.ndarray:
            return self.compute_output(variables, self._task.streams[stream_name], output_name)

        refreshed_states = {}
        for name, term in self._plan.method.terms:
            if term.has_refresh():
                state = parallel.unreplicate(variables["state"][name])
                new_state = term.refresh_from_outputs(state, compute_stream_output)
                new_state = jax.tree.map(
                    lambda old, new: np.asarray(new, old.dtype), state, new_state
                )
                refreshed_states[name] = parallel.replicate(new_state)
        if not refreshed_states:
            return variables
        return {**variables, "state": {**variables["state"], **refreshed_states}}

    def _create_predictor(self, variables: Variables) -> Predictor:
        return Predictor(
            self._plan.method.classifier,
            get_evaluation_variables(variables),
            self._plan.encoder.image_size,
        )

    def _compute_pretext_accuracies(self, variables: Variables, subset: Subset) -> dict[str, float]:
        """Transforms every image by a uniformly drawn label, the same in each validation."""
        if not len(subset):
            return {}
        method = self._plan.method
        accuracies = {}
        for name, term in method.get_terms(Pretext).items():
            labels = np.random.default_rng(0).integers(term.num_labels(), size=len(subset))
            is_correct = map_batches(
                functools.partial(_compile_pretext_check(method, name), variables),
                self._data.stores[subset.pool],
                subset.indices,
                labels,
                batch_size=self._create_predictor(variables).image_batch_size,
            )
            accuracies[name] = float(is_correct.mean())
        return accuracies

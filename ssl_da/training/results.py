"""Computes the contents of a finished run's results.json and evidence.npz."""

import itertools
from typing import Any

import numpy as np

from ssl_da import losses
from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM
from ssl_da.data.classes import UNLABELLED
from ssl_da.data.task import Subset, Task
from ssl_da.inference import calibration, metrics, open_set
from ssl_da.inference.stored_calibration import LAST_PREFIX
from ssl_da.runtime import parallel
from ssl_da.storage.run_store import RunStore
from ssl_da.training.evaluator import Evaluator
from ssl_da.training.plan import Plan
from ssl_da.utils.trees import Variables

_EMBEDDING_SAMPLE_SIZE = 300
_EMBEDDING_COMPONENT_COUNT = 32
_CALIBRATION_SAMPLE_SIZE = 1000
_HELD_OUT_SAMPLE_SIZE = 300
_IMAGES_PER_CLASS_MEAN = 10
_NULLABLE_KEYS = (
    "temperature",
    "unknown_threshold",
    "target_calibration_error",
    "class_weights",
    "predicted_shares",
    "absent_classes",
)


def _compute_embedding(
    evaluator: Evaluator, task: Task, variables: Variables
) -> dict[str, np.ndarray]:
    """Projects the features of a sample of source and target images onto principal components."""
    from sklearn.decomposition import PCA  # scikit-learn takes about a second to import.

    source_subsets = task.validation, task.streams[SOURCE_STREAM]
    all_sources = Subset(
        pool=SOURCE_STREAM,
        indices=np.concatenate([subset.indices for subset in source_subsets]),
        labels=np.concatenate([subset.get_labels() for subset in source_subsets]),
    )
    samples = [
        subset.sample(_EMBEDDING_SAMPLE_SIZE) for subset in (all_sources, task.test) if len(subset)
    ]
    if not samples:
        return {}
    features = np.concatenate(
        [evaluator.compute_output(variables, sample, "features") for sample in samples]
    )
    pca = PCA(min(_EMBEDDING_COMPONENT_COUNT, *features.shape), random_state=0)
    # The explained variance ratio, which is unused, is 0 / 0 for constant features.
    with np.errstate(divide="ignore", invalid="ignore"):
        points = pca.fit_transform(features)
    return {
        "points": points,
        "domains": np.concatenate([task.get_domains(sample) for sample in samples]),
        "labels": np.concatenate([sample.get_labels() for sample in samples]),
    }


def _compute_confusion_matrix(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from sklearn.metrics import confusion_matrix

    class_count, has_label = logits.shape[1], labels != UNLABELLED
    if not has_label.any():
        return np.zeros((class_count, class_count), np.int32)
    predictions = logits[has_label].argmax(-1)
    matrix = confusion_matrix(labels[has_label], predictions, labels=np.arange(class_count))
    return matrix.astype(np.int32)


def _get_adapted_test_images(task: Task) -> Subset:
    """Returns the part of the target stream that belongs to `task.test`, without labels."""
    stream = task.streams[TARGET_STREAM]
    return stream.select(stream.indices < len(task.test))


def _fit_calibration(
    evaluator: Evaluator, task: Task, variables: Variables, test_logits: np.ndarray
) -> dict[str, Any]:
    """Fits the temperature and the threshold for unknown images, without the target's labels."""
    source = task.validation if len(task.validation) else task.streams[SOURCE_STREAM]
    source_logits = evaluator.compute_inference_logits(
        variables, source.sample(_CALIBRATION_SAMPLE_SIZE)
    )
    target_logits = test_logits[_get_adapted_test_images(task).indices]

    def get_logits(subset: Subset) -> np.ndarray:
        if subset.pool == SOURCE_STREAM:  # The same sample of the validation images.
            return source_logits
        return evaluator.compute_inference_logits(variables, subset)

    temperature = evaluator.fit_temperature(get_logits, target_logits, _CALIBRATION_SAMPLE_SIZE)
    threshold = None
    if len(source_logits) or len(target_logits):
        threshold = open_set.compute_threshold(
            open_set.compute_margins(source_logits), open_set.compute_margins(target_logits)
        )
    return {"temperature": temperature, "unknown_threshold": threshold}


def _compute_class_means(
    evaluator: Evaluator, task: Task, variables: Variables, test_logits: np.ndarray
) -> dict[str, np.ndarray]:
    """Computes class means of the sources by label, and of the target by predicted class."""
    sample_size = max(_CALIBRATION_SAMPLE_SIZE, _IMAGES_PER_CLASS_MEAN * len(task.classes))
    means_and_cosines = []
    source = task.streams[SOURCE_STREAM].sample(sample_size)
    if len(source):
        held_out = task.validation.sample(_HELD_OUT_SAMPLE_SIZE)
        combined = Subset(
            pool=SOURCE_STREAM, indices=np.concatenate([source.indices, held_out.indices])
        )
        features, held_out_features = np.split(
            evaluator.compute_inference_features(variables, combined), [len(source)]
        )
        means_and_cosines.append(
            open_set.compute_class_means(features, source.get_labels(), held_out_features)
        )
    target = _get_adapted_test_images(task).sample(sample_size)
    if len(target):
        features = evaluator.compute_inference_features(variables, target)
        predictions = test_logits[target.indices].argmax(1)
        means_and_cosines.append(open_set.compute_class_means(features, predictions, features[:0]))
    if not means_and_cosines:
        return {}
    return {
        "class_means": np.concatenate([means for means, _ in means_and_cosines]),
        "least_cosines": np.concatenate([cosines for _, cosines in means_and_cosines]),
    }


def _summarize_test_predictions(
    task: Task, logits: np.ndarray, temperature: float
) -> dict[str, Any]:
    class_names = [str(name) for name in task.classes]
    fractions = metrics.compute_class_fractions(logits)
    labels = task.test.get_labels()
    has_label = labels != UNLABELLED
    calibration_error = None
    if has_label.any():
        calibration_error = calibration.compute_calibration_error(
            logits[has_label] / temperature, labels[has_label]
        )
    is_absent = metrics.detect_absent_classes(fractions)
    return {
        "class_weights": dict(zip(class_names, losses.class_weights(logits).tolist(), strict=True)),
        "predicted_shares": dict(zip(class_names, fractions.tolist(), strict=True)),
        "absent_classes": list(itertools.compress(class_names, is_absent)),
        "target_calibration_error": calibration_error,
    }


def _summarize_logged_metrics(records: list[dict[str, Any]], selected_step: int) -> dict[str, Any]:
    selected_metrics: dict[str, Any] = {}
    for record in records:
        if record["step"] == selected_step:
            selected_metrics |= record
    oracle_key = "oracle/target_accuracy"
    oracle_accuracies = [record[oracle_key] for record in records if oracle_key in record]
    return {
        "check_accuracy": selected_metrics.get("check_accuracy"),
        "oracle_target_accuracy": max(oracle_accuracies, default=None),
        "label_free_scores": {
            key.removeprefix("target/"): value
            for key, value in selected_metrics.items()
            if key.startswith("target/")
        },
    }


def compute_results(
    evaluator: Evaluator, plan: Plan, run_store: RunStore, template: Variables
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Evaluates the selected and the latest checkpoint.

    Args:
      evaluator: The evaluator of the run.
      plan: The plan of the run.
      run_store: The acquired workdir.
      template: Arrays with the shapes of the method's variables.

    Returns:
      The contents of results.json, and the arrays of evidence.npz.
    """
    task = plan.task
    selected_checkpoint, latest_checkpoint = run_store.get_checkpoint_metrics()
    variables = parallel.replicate(
        run_store.restore_variables(selected_checkpoint["step"], template)
    )
    diagnostics = _compute_embedding(evaluator, task, variables)
    summary: dict[str, Any] = dict.fromkeys(_NULLABLE_KEYS)
    scores: dict[str, Any] = {}
    if task.classes:
        logits = evaluator.compute_inference_logits(variables, task.test)
        scores = evaluator.score_test_logits(logits)
        summary |= _fit_calibration(evaluator, task, variables, logits)
        diagnostics |= _compute_class_means(evaluator, task, variables, logits)
        if len(task.test):
            summary |= _summarize_test_predictions(task, logits, summary["temperature"])
            diagnostics["confusion"] = _compute_confusion_matrix(logits, task.test.get_labels())

    latest_scores = scores
    latest_calibration = {key: summary[key] for key in ("temperature", "unknown_threshold")}
    if task.classes and latest_checkpoint["step"] != selected_checkpoint["step"]:
        variables = parallel.replicate(
            run_store.restore_variables(latest_checkpoint["step"], template)
        )
        logits = evaluator.compute_inference_logits(variables, task.test)
        latest_scores = evaluator.score_test_logits(logits)
        latest_calibration = _fit_calibration(evaluator, task, variables, logits)
        class_means = _compute_class_means(evaluator, task, variables, logits)
        diagnostics |= {f"{LAST_PREFIX}{key}": value for key, value in class_means.items()}
    summary |= {f"{LAST_PREFIX}{key}": value for key, value in latest_calibration.items()}
    results = {
        "val_accuracy": selected_checkpoint["val_accuracy"],
        "target_accuracy": scores.get("accuracy"),
        "target_mean_class_accuracy": scores.get("mean_class_accuracy"),
        "target_images": len(task.test),
        "target_images_in_sources": task.source_overlap_count,
        "target_images_scored": scores.get("num_images", 0),
        "last_target_accuracy": latest_scores.get("accuracy"),
        "selected_step": selected_checkpoint["step"],
        "steps": latest_checkpoint["step"],
        "images_per_second": latest_checkpoint["images_per_second"],
        "skipped_images": list(task.skipped_images),
        **_summarize_logged_metrics(run_store.read_metrics(), selected_checkpoint["step"]),
        "target_per_class": {str(name): row for name, row in scores.get("per_class", {}).items()},
        **summary,
    }
    return results, diagnostics

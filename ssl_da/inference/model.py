"""A trained classifier, loaded from its workdir."""

import functools
import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special

from ssl_da.data import classes, scan
from ssl_da.data.class_numbers import apply_class_numbers
from ssl_da.data.domain import Domain, Label
from ssl_da.data.formats import open_domain
from ssl_da.data.reader import ImageReader, UnreadableImagesError
from ssl_da.data.store import create_host_store, create_threaded_store
from ssl_da.errors import UserError
from ssl_da.inference.activation_maps import PREDICTED_CLASS, compile_activation_maps
from ssl_da.inference.features import FeatureExtractor
from ssl_da.inference.metrics import compute_accuracy_metrics
from ssl_da.inference.outputs import Explanations, Predictions
from ssl_da.inference.predictor import Outputs, Predictor, create_forward_function, map_batches
from ssl_da.inference.saved_model import write_saved_model
from ssl_da.inference.stored_calibration import load_calibration
from ssl_da.models.classifier import BACKBONE_SCOPE, build_classifier
from ssl_da.runtime import allocator, environment, parallel
from ssl_da.runtime.platform import get_fastest_dtype
from ssl_da.storage.weights import find_checkpoint_step, load_classifier_variables
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import as_path
from ssl_da.utils.trees import get_submodule_variables

# Limits the memory for a frozen backbone's features when only logits are requested.
_FEATURE_CHUNK_SIZE = 32768


class Model:
    """A checkpoint of a run, ready for inference.

    The argument `images` of each method is a directory, an image file, a list file, a `tfds:` name
    or arrays. Output rows follow the order of the arrays or list, or a directory's sorted paths.

    Attributes:
      classes: The class names, in the order of the probabilities.
      config: The resolved config of the run.
      results: The contents of results.json, or None if the run is unfinished.
    """

    def __init__(
        self, workdir: str | Path, *, ten_crop: bool | None = None, last: bool = False
    ) -> None:
        """Loads a model. See `ssl_da.load` for the arguments."""
        environment.configure_jax()
        self._workdir = Workdir(workdir)
        metadata = self._workdir.load_metadata()
        self.config = metadata.config
        self.classes = metadata.classes
        self.results = self._workdir.load_results()
        self._class_numbers = metadata.class_numbers
        self._stored_size = metadata.stored_size
        self._decoder_version = metadata.decoder_version
        self._ten_crop = self.config.model.ten_crop if ten_crop is None else ten_crop

        dtype = "float32" if self.config.train.dtype == "float32" else get_fastest_dtype()
        classifier = build_classifier(self.config, len(self.classes), len(metadata.domains), dtype)
        step = find_checkpoint_step(self._workdir, last=last)
        variables = load_classifier_variables(self._workdir, step)
        self._predictor = Predictor(
            classifier, parallel.replicate(variables), self.config.data.image_size
        )
        self._extractor = None
        if self.config.model.frozen:
            backbone_variables = get_submodule_variables(variables, BACKBONE_SCOPE)
            self._extractor = FeatureExtractor(
                self._predictor,
                backbone_variables,
                decoder_version=self._decoder_version,
                update_cache=False,
            )

        self._calibration = load_calibration(self._workdir, step)

    def features(self, images: Any) -> np.ndarray:
        """Returns the backbone's features of `images`, float32 [N, D]."""
        return self._compute_output(images, "features")

    def predict_proba(self, images: Any) -> np.ndarray:
        """Returns the class probabilities of `images`, [N, C], in the order of `classes`."""
        return self._compute_probabilities(self._compute_output(images, "logits"))

    def predict(self, images: Any) -> np.ndarray:
        """Returns the class of each of `images`, [N]: a name, or an integer if fitted on those."""
        return np.array(self.classes)[self._compute_output(images, "logits").argmax(-1)]

    def classify(
        self, images: Any, *, top_k: int = 1, features: bool = False, mark_unknown: bool = False
    ) -> Predictions:
        """Predicts classes and confidences, and lists unreadable images instead of raising.

        Args:
          images: The images.
          top_k: The number of most probable classes to return for each image.
          features: Whether to return the backbone's features.
          mark_unknown: Whether to detect images that match no known class.

        Returns:
          The predictions for the readable images.

        Raises:
          UserError: If `top_k` is below 1, or the workdir does not support `mark_unknown`.
        """
        if top_k < 1:
            raise UserError(f"top_k (--top-k) must be at least 1; got {top_k}.")
        if mark_unknown:
            self._calibration.check_can_detect_unknown()
        domain = open_domain(images)
        reader = self._create_reader(domain)
        output_names = ["features", "logits"] if features or mark_unknown else ["logits"]
        all_outputs = self._compute_outputs(reader, output_names)
        readable_indices = reader.get_readable_indices()
        outputs = {name: values[readable_indices] for name, values in all_outputs.items()}

        top_indices = np.argsort(-outputs["logits"], axis=1, kind="stable")[:, :top_k]
        top_labels = np.array(self.classes)[top_indices]
        probabilities = self._compute_probabilities(outputs["logits"])
        top_confidences = np.take_along_axis(probabilities, top_indices, 1)
        image_names = domain.get_image_names()
        return Predictions(
            paths=[image_names[index] for index in readable_indices],
            labels=top_labels[:, 0],
            confidences=top_confidences[:, 0],
            top_labels=top_labels,
            top_confidences=top_confidences,
            unknown=self._calibration.detect_unknown(**outputs) if mark_unknown else None,
            features=outputs["features"] if features else None,
            unreadable=reader.get_error_messages(),
        )

    def explain(self, images: Any, label: Label | None = None) -> Explanations:
        """Computes class activation maps.

        Args:
          images: The images.
          label: The class to explain. The default is the class predicted for the whole image.

        Returns:
          The maps of the readable images.
        """
        self._check_has_classes()
        reader = self._create_reader(open_domain(images))
        image_count = len(reader.items)
        class_index = (
            PREDICTED_CLASS if label is None else classes.get_class_index(label, self.classes)
        )
        class_indices = np.full(image_count, class_index)
        predictor = self._predictor
        compute_maps = compile_activation_maps(predictor.classifier, predictor.image_size)
        with allocator.retain_scratch_memory():
            logits, maps = map_batches(
                functools.partial(compute_maps, predictor.variables),
                create_threaded_store(reader),
                np.arange(image_count),
                class_indices,
                batch_size=predictor.image_batch_size,
            )
        if label is None:
            class_indices = logits.argmax(-1)
        readable_indices = reader.get_readable_indices()
        class_indices = class_indices[readable_indices]
        return Explanations(
            indices=readable_indices,
            labels=np.array(self.classes)[class_indices],
            confidences=self._compute_probabilities(logits)[readable_indices, class_indices],
            maps=maps[readable_indices],
            unreadable=reader.get_error_messages(),
        )

    def evaluate(
        self, images: Any, labels: Any = None, *, skip_unreadable: bool = False
    ) -> dict[str, Any]:
        """Scores the model on labelled images.

        Args:
          images: A labelled domain, or arrays.
          labels: The class of each image, if `images` are arrays.
          skip_unreadable: Whether to list unreadable images as `skipped_images` instead of raising.

        Returns:
          `accuracy`, `num_images`, `mean_class_accuracy` and `per_class`.

        Raises:
          UserError: If an image is unreadable, or its label is missing or unknown.
        """
        self._check_has_classes()
        domain = open_domain(images if labels is None else (images, labels))
        domain = apply_class_numbers(domain, self._class_numbers)
        class_indices = classes.encode_known_labels(domain, self.classes)
        reader = self._create_reader(domain)
        logits = self._compute_outputs(reader, ["logits"])["logits"]
        readable_indices, errors = reader.get_readable_indices(), reader.get_error_messages()
        if not readable_indices:
            raise UnreadableImagesError(errors)
        if errors and not skip_unreadable:
            raise UnreadableImagesError(errors, "pass --skip-unreadable to skip them")
        metrics = compute_accuracy_metrics(
            logits[readable_indices], class_indices[readable_indices], self.classes
        )
        return metrics | {"skipped_images": errors} if skip_unreadable else metrics

    def export(self, output: str | Path) -> None:
        """Writes a TensorFlow SavedModel to the directory `output`. It needs no ssl-da or JAX."""
        self._check_has_classes()
        self._workdir.check_output_path(as_path(output), option="--output")
        classifier = self._predictor.classifier.clone(dtype="float32")
        write_saved_model(
            create_forward_function(
                classifier, self._predictor.image_size, ten_crop=self._ten_crop
            ),
            parallel.unreplicate(self._predictor.variables),
            as_path(output),
            classes=self.classes,
            stored_size=self._stored_size,
            temperature=self._calibration.temperature,
        )

    def _create_reader(self, domain: Domain) -> ImageReader:
        return ImageReader(domain.items, self._stored_size, self._decoder_version)

    def _check_has_classes(self) -> None:
        if not self.classes:
            raise UserError(
                "This run trained a pretext task only, so it has no classes. Train a classifier "
                "with --config.model.pretrained set to its workdir."
            )

    def _compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits / self._calibration.temperature, axis=-1)

    def _compute_output(self, images: Any, output_name: str) -> np.ndarray:
        reader = self._create_reader(open_domain(images))
        outputs = self._compute_outputs(reader, [output_name])
        reader.raise_errors()
        return outputs[output_name]

    def _compute_outputs(self, reader: ImageReader, output_names: Collection[str]) -> Outputs:
        if "logits" in output_names:
            self._check_has_classes()
        ten_crop = self._ten_crop and "logits" in output_names
        has_only_files = all(isinstance(item, str) for item in reader.items)
        if self._extractor and has_only_files and not ten_crop:
            return self._compute_outputs_with_cache(self._extractor, reader, output_names)
        with allocator.retain_scratch_memory():
            return self._predictor.evaluate_images(
                create_threaded_store(reader),
                np.arange(len(reader.items)),
                output_names,
                ten_crop=ten_crop,
            )

    def _compute_outputs_with_cache(
        self, extractor: FeatureExtractor, reader: ImageReader, output_names: Collection[str]
    ) -> Outputs:
        digests, _ = scan.compute_digests(reader.items, decoder_version=self._decoder_version)
        chunks = []
        for indices in itertools.batched(range(len(digests)), _FEATURE_CHUNK_SIZE):
            features = extractor.extract_features(reader, indices, digests)
            store = create_host_store([features[:, None]])
            chunks.append(
                self._predictor.evaluate_features(store, np.arange(len(indices)), output_names)
            )
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)

"""The Python entry points for training and loading."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from ssl_da.config.loading import apply_overrides, load_config
from ssl_da.data.formats import is_path
from ssl_da.data.formats.in_memory import is_image_list
from ssl_da.data.inputs import Inputs
from ssl_da.errors import UserError
from ssl_da.experiments.figures import save_figures
from ssl_da.inference.model import Model
from ssl_da.runtime import distributed
from ssl_da.training.run import run_training


def train_and_evaluate(config: ConfigDict, workdir: str | Path) -> dict[str, Any]:
    """Trains on the data that a config names, or resumes that run.

    Args:
      config: The config, including its `data` keys.
      workdir: The directory of the run.

    Returns:
      The contents of results.json.

    Raises:
      UserError: If the config, the data or the workdir is invalid.
    """
    results = run_training(config, workdir)
    save_figures(workdir)
    return results


def load(workdir: str | Path, *, ten_crop: bool | None = None, last: bool = False) -> Model:
    """Loads a trained model.

    Args:
      workdir: The directory of a run.
      ten_crop: Whether predictions average ten crops. The default is the run's `model.ten_crop`.
      last: Whether to load the latest checkpoint instead of the selected one.

    Returns:
      The model.

    Raises:
      UserError: If the workdir has no readable checkpoint.
    """
    return Model(workdir, ten_crop=ten_crop, last=last)


def _describe_domain(domain: Any) -> str:
    """Returns the value that the config records for a domain."""
    if domain is None:
        return ""
    return str(domain) if is_path(domain) else "(in memory)"


def fit(
    source: Any,
    target: Any = None,
    *,
    unlabelled: Sequence[Any] = (),
    check_set: Any = None,
    streams: Mapping[str, Any] | None = None,
    config: str | ConfigDict = "default",
    overrides: Mapping[str, Any] | None = None,
    workdir: str | Path | None = None,
) -> Model:
    """Trains a classifier.

    A domain is a directory, a list file, a `tfds:` name, a tuple (images, labels), images, or
    an iterable of batches. A list of images, or of their paths, is one domain.

    Args:
      source: A labelled domain or a list of them. With an empty list, training continues from the
        classifier of the workdir `model.pretrained`.
      target: The domain to adapt to. Its labels, if any, are used for scoring only.
      unlabelled: A list of further domains for the target stream.
      check_set: A few labelled target images, for checkpoint selection and calibration.
      streams: A domain for each additional stream that an entry of `config.loss` names. Its
        labels, if any, are used for training.
      config: A config, or its name as for `load_config`.
      overrides: Config values by dotted key, such as {"train.epochs": 5}.
      workdir: The directory of the run. Without it, the model exists in memory only.

    Returns:
      The model of the selected checkpoint. Its `results` contain the accuracies.

    Raises:
      UserError: If the config, the data or the workdir is invalid.
    """
    if not isinstance(config, ConfigDict):
        config = load_config(config)
    config = apply_overrides(config, overrides)
    sources = source if isinstance(source, list) and not is_image_list(source) else [source]
    if not isinstance(unlabelled, list | tuple) or is_image_list(unlabelled):
        unlabelled = [unlabelled]
    if check_set is None:
        check_set = config.data.check_set or None
    config.data.update(
        benchmark="",
        sources=tuple(map(_describe_domain, sources)),
        target=_describe_domain(target),
        unlabelled=tuple(map(_describe_domain, unlabelled)),
        check_set=_describe_domain(check_set),
    )
    inputs = Inputs(sources, target, unlabelled, check_set=check_set, streams=streams or {})

    distributed.initialize()
    if workdir is None and jax.process_count() > 1:
        raise UserError("On several hosts, workdir must be a directory they all share; got None.")
    # TensorBoard events require TensorFlow, which a run on arrays never imports.
    write_events = workdir is not None and any(map(is_path, [*sources, target, *unlabelled]))
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_training(config, workdir or temporary_directory, inputs, write_events=write_events)
        if workdir:
            save_figures(workdir)
        return Model(workdir or temporary_directory)

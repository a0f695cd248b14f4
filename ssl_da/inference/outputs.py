"""The result types of `Model.classify` and `Model.explain`."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions:
    """The predictions for N readable images.

    Attributes:
      paths: The path or name of each image.
      labels: [N], the predicted classes.
      confidences: [N], their probabilities.
      top_labels: [N, top_k], in order of decreasing probability.
      top_confidences: [N, top_k], their probabilities.
      unknown: bool [N], whether the image matches no known class; None unless requested.
      features: float32 [N, D]; None unless requested.
      unreadable: An error message for each unreadable image.
    """

    paths: list[str]
    labels: np.ndarray
    confidences: np.ndarray
    top_labels: np.ndarray
    top_confidences: np.ndarray
    unknown: np.ndarray | None
    features: np.ndarray | None
    unreadable: list[str]


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    """Joins the rows of one or more `parts` that were requested with the same options."""
    fields: dict[str, Any] = {}
    for name, first_value in vars(parts[0]).items():
        values = [getattr(part, name) for part in parts]
        if isinstance(first_value, list):
            fields[name] = list(itertools.chain.from_iterable(values))
        else:
            fields[name] = None if first_value is None else np.concatenate(values)
    return Predictions(**fields)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanations:
    """The activation maps of N readable images.

    Attributes:
      indices: The index of each image in the input.
      labels: [N], the class that each map explains.
      confidences: [N], the probability of that class.
      maps: float32 [N, h, w], the contribution of each position to the class's logit.
      unreadable: An error message for each unreadable image.
    """

    indices: list[int]
    labels: np.ndarray
    confidences: np.ndarray
    maps: np.ndarray
    unreadable: list[str]

"""The domains of one run, by role."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The data of a run. Each domain is a `Domain` or any value that `open_domain` accepts.

    Attributes:
      sources: The labelled domains.
      target: The domain to score and, unless `target_train` is set, to adapt to.
      unlabelled: Further domains of the target stream, which are not scored.
      target_train: The split of the target to adapt to, if a benchmark defines one.
      check_set: Labelled target images for checkpoint selection and calibration.
      streams: The domain of each additional stream, by stream name.
    """

    sources: Sequence[Any]
    target: Any = None
    unlabelled: Sequence[Any] = ()
    target_train: Any = None
    check_set: Any = None
    streams: Mapping[str, Any] = dataclasses.field(default_factory=dict)

"""The argument and result types of an encoder's `load_data`."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from ssl_da.data.store import DecodedDomains, Store
from ssl_da.data.task import Task
from ssl_da.storage.workdir import Workdir
from ssl_da.training.pretrained_weights import PretrainedWeights
from ssl_da.utils.trees import Variables


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataRequest:
    """Describes the data to load.

    Attributes:
      config: The resolved config.
      task: The images.
      pretrained: The initial weights.
      is_adapting: Whether the method reads the target stream.
      resumed_workdir: The workdir if the run resumes, else None.
      decoded_domains: Domains that an earlier run decoded. Updated to hold this run's domains.
    """

    config: ConfigDict
    task: Task
    pretrained: PretrainedWeights
    is_adapting: bool
    resumed_workdir: Workdir | None = None
    decoded_domains: DecodedDomains = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The loaded data.

    Attributes:
      stores: The inputs of the train step, by pool name.
      backbone_features: A frozen backbone's features [N, D] before alignment, by pool name.
      frozen_variables: The classifier variables that inference needs and checkpoints omit.
    """

    stores: Mapping[str, Store]
    backbone_features: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    frozen_variables: Variables = dataclasses.field(default_factory=dict)

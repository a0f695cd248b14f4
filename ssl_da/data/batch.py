"""The batch types that streams pass to the train step."""

from typing import Any

from flax import struct

SOURCE_STREAM = "source"
TARGET_STREAM = "target"


@struct.dataclass(kw_only=True)
class Batch:
    """A batch of an unlabelled stream. The type has no label field, so labels cannot leak.

    Attributes:
      inputs: uint8 images [N, S, S, 3], or float32 features [N, 2, D] with a frozen backbone.
      domains: int32 [N], the domain index of each example.
      indices: int32 [N], the index of each example within its stream.
    """

    inputs: Any
    domains: Any
    indices: Any


@struct.dataclass(kw_only=True)
class LabelledBatch(Batch):
    """A batch of a labelled stream.

    Attributes:
      labels: int32 [N], the class index of each example.
    """

    labels: Any

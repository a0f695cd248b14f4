"""The training workload that ssl-da and the PyTorch baselines are timed on."""

import dataclasses
import math
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ssl_da.config.loading import load_config
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.data.domain import Domain

# Volpi et al.'s recipe for digits: Adam, and no augmentation.
_DIGITS_OVERRIDES = {
    "augment.flip": 0.0,
    "augment.jitter": 0.0,
    "augment.grey_tile": 0.0,
    "augment.min_area": 1.0,
    "train.optimizer": "adam",
    "train.learning_rate": 1e-4,
    "train.weight_decay": 0.0,
}


def open_pacs(root: str, target: str = "sketch") -> tuple[list[Domain], Domain]:
    """Opens the four PACS domains.

    Args:
      root: Directory of the dataset.
      target: Name of the target domain.

    Returns:
      The three source domains and the target domain.
    """
    pacs = get_benchmark("pacs")
    inputs = pacs.open_task(root, pacs.resolve_task((), target), needs_unlabelled=True)
    return list(inputs.sources), inputs.target


def _subsample_domain(domain: Domain, fraction: float) -> Domain:
    """Selects `fraction` of the images at evenly spaced indices, so that all classes contribute."""
    image_count = len(domain.items)
    sample_count = min(math.ceil(fraction * image_count), image_count)
    indices = np.linspace(0, image_count - 1, sample_count).astype(int)
    items = [domain.items[i] for i in indices]
    labels = [domain.labels[i] for i in indices]
    return Domain(domain.name, items, labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    """A short run of the rotation recipe on PACS, with the target domain sketch.

    Attributes:
      root: Directory of PACS.
      backbone: Value of `model.backbone`.
      setting: "dg" for domain generalization, or "da" for domain adaptation.
      batch_size: Images per stream per step.
      image_size: Side of the input images, in pixels.
      step_count: Number of timed steps, which follow `WARM_UP_STEPS` untimed ones.
    """

    root: str
    backbone: str
    setting: str
    batch_size: int
    image_size: int
    step_count: int

    WARM_UP_STEPS = 1

    @property
    def title(self) -> str:
        """Label of this workload in tables and trial names."""
        return (
            f"{self.backbone} {self.setting.upper()}, {self.image_size} px, batch {self.batch_size}"
        )

    @property
    def images_per_step(self) -> int:
        """Number of images per step, over all streams."""
        stream_count = 2 if self.setting == "da" else 1
        return self.batch_size * stream_count

    def create_config(self, extra_overrides: dict[str, Any] | None = None) -> ConfigDict:
        """Creates the run's config, with random initial weights and no validation split.

        Args:
          extra_overrides: Values by dotted config key, which take precedence.

        Returns:
          The config `pacs_dg:rotation` or `pacs_da:rotation` with the overrides applied.
        """
        overrides: dict[str, Any] = {
            "data.image_size": self.image_size,
            "data.validation_fraction": 0.0,
            "model.backbone": self.backbone,
            "model.pretrained": "none",
            "train.batch_size": self.batch_size,
        }
        if self.backbone == "digits":
            overrides |= _DIGITS_OVERRIDES
        overrides |= extra_overrides or {}
        return load_config(f"pacs_{self.setting}:rotation", overrides)

    def open_domains(self) -> tuple[list[Domain], Domain]:
        """Opens the sources and the target, subsampled to the image count that the steps read."""
        sources, target = open_pacs(self.root)
        required_count = (self.WARM_UP_STEPS + self.step_count) * self.batch_size
        source_fraction = required_count / sum(len(source.items) for source in sources)
        target_fraction = required_count / len(target.items)
        return (
            [_subsample_domain(source, source_fraction) for source in sources],
            _subsample_domain(target, target_fraction),
        )

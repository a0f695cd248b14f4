"""The identity of a run, and its serialization in run.json."""

import dataclasses
from typing import Any, Self

from ml_collections import ConfigDict

from ssl_da.config import keys
from ssl_da.config.loading import fill_defaults
from ssl_da.data import decode
from ssl_da.data.domain import Label
from ssl_da.storage.migrations import FORMAT_VERSION

NON_IDENTIFYING_KEYS = (
    "name",
    "data.benchmark",
    "data.root",
    "data.sources",
    "data.target",
    "data.unlabelled",
    "data.check_set",
    "data.skip_unreadable",
    "data.resident_gb",
    "train.log_every",
)
"""Config keys that do not affect the weights. The fingerprint identifies the data instead."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """Everything that determines the result of a run.

    Attributes:
      config: The resolved config.
      classes: The class names, in logit order.
      class_numbers: See `Task.class_numbers`.
      stored_size: The side length at which images are decoded.
      fingerprint: See `Task.compute_fingerprint`.
      domains: The domain names, by index.
      domain_digests: See `Task.compute_domain_digests`. It distinguishes copies of a benchmark.
      extended_at: The steps at which the run had finished and was then extended.
      auto_keys: The config keys that `training.auto_config` resolved.
      hashes_pixels: Whether lossless images are identified by their pixels instead of their bytes.
      decoder_version: The `version` of `decode_image` that the run was trained with.
      requires_checksums: Whether all stored weights have a checksum.
    """

    config: ConfigDict
    classes: tuple[Label, ...]
    stored_size: int
    fingerprint: dict[str, str]
    domains: tuple[str, ...] = ()
    domain_digests: dict[str, str] = dataclasses.field(default_factory=dict)
    class_numbers: dict[str, Label] = dataclasses.field(default_factory=dict)
    extended_at: tuple[int, ...] = ()
    auto_keys: tuple[str, ...] = ()
    hashes_pixels: bool = True
    decoder_version: int = decode.VERSION
    requires_checksums: bool = True

    def to_json(self) -> dict[str, Any]:
        """Returns the contents of run.json. Changing a key requires a migration."""
        return {
            "format_version": FORMAT_VERSION,
            "config": self.config.to_dict(),
            "classes": self.classes,
            "class_numbers": self.class_numbers,
            "stored_size": self.stored_size,
            "fingerprint": self.fingerprint,
            "domains": self.domains,
            "contents": self.domain_digests,
            "extended_at": self.extended_at,
            "chosen": self.auto_keys,
            "hashes_pixels": self.hashes_pixels,
            "decoder_version": self.decoder_version,
            "requires_checksums": self.requires_checksums,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Parses the result of `to_json` or `migrations.migrate_metadata`."""
        stored_config = keys.from_json(data["config"])
        config = fill_defaults(stored_config)
        config.loss = stored_config.loss  # A run without sources has no classification term.
        return cls(
            config=config,
            classes=tuple(data["classes"]),
            class_numbers=data["class_numbers"],
            stored_size=data["stored_size"],
            fingerprint=data["fingerprint"],
            domains=tuple(data["domains"]),
            domain_digests=data["contents"],
            extended_at=tuple(data["extended_at"]),
            auto_keys=tuple(data["chosen"]),
            hashes_pixels=data["hashes_pixels"],
            decoder_version=data["decoder_version"],
            requires_checksums=data["requires_checksums"],
        )

    @property
    def length_key(self) -> str:
        """The config key that sets the length of the run."""
        return "train.steps" if self.config.train.steps else "train.epochs"

    def is_shorter_than(self, other: "RunMetadata") -> bool:
        """Returns whether `other` has a larger value for the same `length_key`."""
        key = self.length_key
        return key == other.length_key and self.config[key] < other.config[key]

    def describe_differences(self, other: "RunMetadata", exclude: str = "") -> list[str]:
        """Compares this run with another.

        Args:
          other: The requested run.
          exclude: A config key to ignore.

        Returns:
          A description of each difference; empty if the runs are the same.
        """
        values = keys.flatten_config(self.config)
        other_values = keys.flatten_config(other.config)
        differences = [
            f"{key} (expected {values.get(key, 'absent')}, got {other_values.get(key, 'absent')})"
            for key in sorted(values.keys() | other_values.keys())
            if key not in (*NON_IDENTIFYING_KEYS, exclude)
            and values.get(key) != other_values.get(key)
        ]
        if self.classes != other.classes:
            differences.append("the classes")
        if differences:
            # Keys such as the seed change the split, so fingerprint differences would mislead.
            return differences
        return [
            f"the {name}"
            for name in self.fingerprint | other.fingerprint
            if self.fingerprint.get(name) != other.fingerprint.get(name)
        ]

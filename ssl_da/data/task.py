"""The images of one run: pooled, labelled and split, but not yet decoded."""

import dataclasses
import hashlib
import zlib
from collections.abc import Mapping
from typing import Self

import numpy as np

from ssl_da.data import decode
from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM
from ssl_da.data.domain import Item, Label

CHECK_POOL = "check"
BUILTIN_POOLS = (SOURCE_STREAM, TARGET_STREAM, CHECK_POOL)
# Seed ids determine the batch order, so resuming a stored run depends on these values.
_BUILTIN_SEED_IDS = {SOURCE_STREAM: 0, TARGET_STREAM: 1}
_FIRST_DOMAIN_SEED_ID = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pool:
    """The images of consecutive domains, concatenated.

    Attributes:
      items: The images.
      digests: The content hash of each image.
      domains: int32 [N], the domain index of each image.
      decoder_version: The `version` of `decode_image`.
    """

    items: list[Item]
    digests: list[bytes]
    domains: np.ndarray
    decoder_version: int = decode.VERSION

    def sort_by_content(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Orders images by digest, so that file names, and hence labels, cannot affect the order.

        Args:
          mask: A boolean mask [N] of the images to include. The default is all of them.

        Returns:
          The indices of the included images.
        """
        order = np.lexsort((self.domains, np.array(self.digests, "S32")))
        return order if mask is None else order[mask[order]]

    def split_by_domain(self) -> list[np.ndarray]:
        """Returns the image indices of each domain."""
        return np.split(np.arange(len(self.items)), np.flatnonzero(np.diff(self.domains)) + 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subset:
    """An ordered selection of one pool's images.

    Attributes:
      pool: The name of the pool.
      indices: [N], the index of each image in the pool.
      labels: int32 [N], the class index of each image, or None if the subset is unlabelled.
    """

    pool: str
    indices: np.ndarray
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def get_labels(self) -> np.ndarray:
        """Returns `labels`, which must not be None."""
        assert self.labels is not None
        return self.labels

    def select(self, positions: np.ndarray) -> Self:
        """Returns the examples that an index array or boolean mask selects."""
        labels = None if self.labels is None else self.labels[positions]
        return dataclasses.replace(self, indices=self.indices[positions], labels=labels)

    def sample(self, max_count: int) -> Self:
        """Returns up to `max_count` examples, drawn with a fixed seed."""
        return self.select(np.random.default_rng(0).permutation(len(self))[:max_count])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stream(Subset):
    """A subset from which the train step draws batches.

    Attributes:
      seed_id: Combined with the run's seed to shuffle the stream. See `get_seed_id`.
    """

    seed_id: int


def get_seed_id(stream_name: str) -> int:
    """Returns a stream's seed id. It depends on the name only, not on the run's other streams."""
    if stream_name in _BUILTIN_SEED_IDS:
        return _BUILTIN_SEED_IDS[stream_name]
    # The low 32 bits are reserved for the domain index.
    return (zlib.crc32(stream_name.encode()) + 1) << 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """The data of a run.

    Attributes:
      classes: The class names, in logit order.
      class_numbers: The class of each numeric label in the sources' tables.
      domains: The domain names: sources, target, other unlabelled domains, additional streams.
      pools: The images by pool name. Each stream reads the pool of its own name. The target pool
        starts with the images of `test`.
      streams: The training data by stream name. "source" and "target" always exist, possibly
        empty.
      validation: The held-out source images.
      check_set: Labelled target images for checkpoint selection. No stream reads them.
      full_check_set: The check set including the images that are also in the sources.
      test: The target images. Their labels, UNLABELLED where unknown, are used for scoring only.
      source_overlap_count: The number of target images that are also in the sources. They have no
        label in `test`.
      skipped_images: An error message for each unreadable image that was skipped.
    """

    classes: tuple[Label, ...]
    domains: tuple[str, ...]
    pools: Mapping[str, Pool]
    streams: Mapping[str, Stream]
    validation: Subset
    check_set: Subset
    full_check_set: Subset
    test: Subset
    source_overlap_count: int
    skipped_images: tuple[str, ...]
    class_numbers: Mapping[str, Label] = dataclasses.field(default_factory=dict)

    @property
    def nonempty_pools(self) -> dict[str, Pool]:
        """The pools that contain images."""
        return {name: pool for name, pool in self.pools.items() if pool.items}

    @property
    def primary_stream(self) -> Stream:
        """The stream that defines an epoch: the sources, or else the first non-empty stream."""
        return next(stream for stream in self.streams.values() if len(stream))

    def get_domains(self, subset: Subset) -> np.ndarray:
        """Returns the domain index of each example of `subset`."""
        return self.pools[subset.pool].domains[subset.indices]

    def split_into_groups(self, stream: Stream, *, per_domain: bool) -> dict[int, np.ndarray]:
        """Splits a stream into the groups that each contribute one batch to a step.

        Args:
          stream: One of `streams`.
          per_domain: Whether each domain is a group. Otherwise the stream is a single group.

        Returns:
          The positions within the stream of each group's examples, by the group's seed id.
        """
        if not per_domain:
            return {stream.seed_id: np.arange(len(stream))}
        domains = self.get_domains(stream)
        first_seed_id = max(stream.seed_id, _FIRST_DOMAIN_SEED_ID)
        return {
            first_seed_id + domain: np.flatnonzero(domains == domain)
            for domain in np.unique(domains).tolist()
        }

    def compute_domain_digests(self) -> dict[str, str]:
        """Returns a hash of each source and target domain that does not depend on the seed."""
        domain_digests: dict[str, str] = {}
        for role, pool_name in {"labelled": SOURCE_STREAM, "unlabelled": TARGET_STREAM}.items():
            pool = self.pools[pool_name]
            for domain in np.unique(pool.domains):
                indices = np.flatnonzero(pool.domains == domain).tolist()
                image_digests = sorted(pool.digests[index] for index in indices)
                key = f"{role} {self.domains[domain]}"
                # Directories with the same name, such as a/train and b/train, share an entry.
                prefix = domain_digests.get(key, "").encode()
                domain_digests[key] = hashlib.sha256(prefix + b"".join(image_digests)).hexdigest()
        return domain_digests

    def compute_fingerprint(self) -> dict[str, str]:
        """Returns hashes of the data that affects training. They do not depend on file paths."""
        target_order = self.pools[TARGET_STREAM].sort_by_content()
        subsets = {
            "training images": self.streams[SOURCE_STREAM],
            "validation images": self.validation,
            "target and unlabelled images": Subset(pool=TARGET_STREAM, indices=target_order),
        }
        if len(self.full_check_set):
            check_order = self.pools[CHECK_POOL].sort_by_content()
            subsets["check set"] = self.full_check_set.select(check_order)
        for name, stream in self.streams.items():
            if name not in BUILTIN_POOLS:
                subsets[f"stream {name}"] = stream
        return {name: self._hash_subset(subset) for name, subset in subsets.items()}

    def _hash_subset(self, subset: Subset) -> str:
        image_digests = self.pools[subset.pool].digests
        digest = hashlib.sha256(b"".join(image_digests[i] for i in subset.indices.tolist()))
        digest.update(self.get_domains(subset).astype("<i4").tobytes())
        if subset.labels is not None:
            digest.update(subset.labels.astype("<i4").tobytes())
        return digest.hexdigest()

"""Extracts a frozen backbone's features through a disk cache, for training and for inference."""

import collections
import hashlib
import itertools
import logging
import time
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np
from tqdm import tqdm

from ssl_da.data import array_cache
from ssl_da.data.reader import ImageReader
from ssl_da.data.store import create_threaded_store
from ssl_da.inference.predictor import Predictor
from ssl_da.runtime import allocator, distributed
from ssl_da.utils.progress_bar import create_progress_bar
from ssl_da.utils.trees import Variables

logger = logging.getLogger(__name__)

_CACHE_NAME = "features"
_SHARD_COUNT = 64
_DIGEST_DTYPE = "V32"
# An interrupted run recomputes at most this many images.
_IMAGES_PER_CACHE_WRITE = 1024
_MIN_IMAGES_FOR_TIME_ESTIMATE = 200
_TIMED_BATCH_COUNT = 4


class _FeatureCache:
    """Maps image digests to features. The first byte of a digest selects its shard file."""

    def __init__(
        self, predictor: Predictor, backbone_variables: Variables, decoder_version: int
    ) -> None:
        self._decoder_version = decoder_version
        classifier, self._image_size = predictor.classifier, predictor.image_size
        settings = classifier.backbone, classifier.dtype, classifier.symmetric_input
        model_hash = hashlib.sha256(repr((*settings, self._image_size)).encode())
        for leaf in jax.tree.leaves(backbone_variables):
            model_hash.update(np.ascontiguousarray(leaf).data)
        self._model_digest = model_hash.digest()

    def find_features(self, digests: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        features: dict[bytes, np.ndarray] = {}
        for key, shard_digests in self._group_by_shard(digests).items():
            table = array_cache.find_array(_CACHE_NAME, key)
            if table is not None:
                is_requested = np.isin(table["digest"], np.array(shard_digests, _DIGEST_DTYPE))
                rows = np.asarray(table[is_requested])
                features |= zip(rows["digest"].tolist(), rows["features"], strict=True)
        return features

    def store_features(self, features: Mapping[bytes, np.ndarray]) -> None:
        """If two processes update a shard concurrently, one's rows are recomputed later."""
        for key, shard_digests in self._group_by_shard(features).items():
            feature_shape = features[shard_digests[0]].shape
            dtype = [("digest", _DIGEST_DTYPE), ("features", np.float32, feature_shape)]
            rows = np.array([(digest, features[digest]) for digest in shard_digests], dtype)
            table = array_cache.find_array(_CACHE_NAME, key)
            if table is not None:
                rows = np.concatenate([table[~np.isin(table["digest"], rows["digest"])], rows])
            array_cache.store_array(_CACHE_NAME, key, rows)

    def _group_by_shard(self, digests: Iterable[bytes]) -> dict[str, list[bytes]]:
        digests_by_shard = collections.defaultdict(list)
        for digest in digests:
            digests_by_shard[digest[0] * _SHARD_COUNT // 256].append(digest)
        return {
            array_cache.compute_cache_key(
                [self._model_digest, bytes([shard])], self._image_size, self._decoder_version
            ): group
            for shard, group in digests_by_shard.items()
        }


class FeatureExtractor:
    """Computes the features of images that are not in the cache."""

    def __init__(
        self,
        predictor: Predictor,
        backbone_variables: Variables,
        *,
        decoder_version: int,
        update_cache: bool,
    ) -> None:
        """Initializes the extractor.

        Args:
          predictor: Evaluates the backbone.
          backbone_variables: The backbone's variables on the host, which are part of the cache key.
          decoder_version: The version that the readers decode with, also part of the cache key.
          update_cache: Whether to add the features of image files to the cache.
        """
        self._predictor = predictor
        self._cache = _FeatureCache(predictor, backbone_variables, decoder_version)
        self._update_cache = update_cache

    def extract_features(
        self, reader: ImageReader, indices: Sequence[int], digests: Sequence[bytes]
    ) -> np.ndarray:
        """Returns the features of the images at `indices`. The caller checks `reader.errors`.

        Args:
          reader: The images.
          indices: The N images to read.
          digests: The content hash of every image of `reader`.

        Returns:
          float32 [N, D].
        """
        cached = self._cache.find_features(digests[index] for index in indices)
        features = {index: cached[digests[index]] for index in indices if digests[index] in cached}
        # Hosts have separate caches, but must compute the same batches.
        is_missing = np.array([[index not in features for index in indices]], np.uint8)
        missing_indices = list(
            itertools.compress(indices, distributed.all_gather_rows(is_missing).any(0))
        )
        if self._update_cache:
            # In digest order, each cache write touches few shards.
            missing_indices.sort(key=digests.__getitem__)
            if len(missing_indices) > _MIN_IMAGES_FOR_TIME_ESTIMATE:
                self._log_time_estimate(len(missing_indices))
        with create_progress_bar("Computing features", total=len(missing_indices)) as progress_bar:
            for chunk in itertools.batched(missing_indices, _IMAGES_PER_CACHE_WRITE):
                chunk_features = self._compute_features(reader, np.array(chunk), progress_bar)
                features |= zip(chunk, chunk_features, strict=True)
                if self._update_cache:
                    reader.raise_errors()
                    file_indices = [
                        index for index in chunk if isinstance(reader.items[index], str)
                    ]
                    self._cache.store_features({digests[i]: features[i] for i in file_indices})
        return np.stack([features[index] for index in indices])

    def _compute_features(
        self, reader: ImageReader, indices: np.ndarray, progress_bar: tqdm
    ) -> np.ndarray:
        with allocator.retain_scratch_memory():
            outputs = self._predictor.evaluate_images(
                create_threaded_store(reader), indices, ["features"], progress_bar=progress_bar
            )
        return outputs["features"]

    def _log_time_estimate(self, image_count: int) -> None:
        indices = np.zeros(_TIMED_BATCH_COUNT * self._predictor.image_batch_size, int)
        reader = ImageReader([np.zeros((8, 8), np.uint8)], self._predictor.image_size)
        disabled_progress_bar = tqdm(disable=True)
        self._compute_features(reader, indices[:1], disabled_progress_bar)  # Compiles the pass.
        start_time = time.perf_counter()
        self._compute_features(reader, indices, disabled_progress_bar)
        seconds = (time.perf_counter() - start_time) * image_count / len(indices)
        logger.info(
            "Computing the features of %d uncached images; estimated time: %s.",
            image_count,
            tqdm.format_interval(seconds),
        )

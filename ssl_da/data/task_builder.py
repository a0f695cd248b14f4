"""Builds a run's task: opens its inputs, validates them against each other, and splits them."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ssl_da.data import classes, decode, layout, scan, split
from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM
from ssl_da.data.class_numbers import apply_class_numbers, collect_class_numbers
from ssl_da.data.domain import Domain, Label
from ssl_da.data.formats import open_domain
from ssl_da.data.inputs import Inputs
from ssl_da.data.reader import SKIP_UNREADABLE_HINT, UnreadableImagesError
from ssl_da.data.task import BUILTIN_POOLS, CHECK_POOL, Pool, Stream, Subset, Task, get_seed_id
from ssl_da.errors import UserError, format_list
from ssl_da.utils.escaping import sanitize_line

logger = logging.getLogger(__name__)

_NO_LABELS = np.zeros(0, np.int32)


class _DomainLoader:
    """Opens and hashes domains, and collects the errors of their unreadable images."""

    def __init__(self, *, skip_unreadable: bool, hash_pixels: bool, decoder_version: int) -> None:
        self._skip_unreadable = skip_unreadable
        self._hash_pixels = hash_pixels
        self._decoder_version = decoder_version
        self._domains: list[Domain] = []
        self.skipped_images: list[str] = []

    def open_domain(self, spec: Any, role: str) -> Domain:
        domain = open_domain(spec, role)
        if self._skip_unreadable:
            _, errors = scan.validate_images(domain.items, self._hash_pixels, self._decoder_version)
            for message in errors.values():
                logger.warning("Skipped %s", sanitize_line(message))
            self.skipped_images += errors.values()
            domain = domain.drop_rows(errors)
        self._domains.append(domain)
        return domain

    def open_optional_domain(self, spec: Any, role: str) -> Domain | None:
        return None if spec is None else self.open_domain(spec, role)

    def create_pool(self, indexed_domains: Sequence[tuple[int, Domain]]) -> Pool:
        items = [item for _, domain in indexed_domains for item in domain.items]
        digests, errors = scan.compute_digests(items, self._hash_pixels, self._decoder_version)
        if errors:
            raise UnreadableImagesError(self._collect_all_errors(), SKIP_UNREADABLE_HINT)
        domain_indices = np.array([index for index, _ in indexed_domains], np.int32)
        sizes = np.array([len(domain.items) for _, domain in indexed_domains], int)
        return Pool(
            items=items,
            digests=digests,
            domains=np.repeat(domain_indices, sizes),
            decoder_version=self._decoder_version,
        )

    def _collect_all_errors(self) -> list[str]:
        """Scans every open domain, so that a single error lists all unreadable images."""
        messages: list[str] = []
        for domain in self._domains:
            _, errors = scan.validate_images(domain.items, self._hash_pixels, self._decoder_version)
            messages += errors.values()
        return messages


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Domains:
    """The open domains of `Inputs`."""

    sources: list[Domain]
    unlabelled: list[Domain]
    target: Domain | None
    target_train: Domain | None
    check_set: Domain | None
    streams: dict[str, Domain]


def _open_domains(loader: _DomainLoader, inputs: Inputs, *, adapt_to_target: bool) -> _Domains:
    for name in inputs.streams:
        if name in BUILTIN_POOLS:
            raise UserError(
                f"streams must not use the reserved names {format_list(BUILTIN_POOLS)}; "
                f"got {name!r}."
            )
    target_train = inputs.target_train if adapt_to_target else None
    return _Domains(
        sources=[loader.open_domain(spec, "source") for spec in inputs.sources],
        unlabelled=[loader.open_domain(spec, "unlabelled images") for spec in inputs.unlabelled],
        target=loader.open_optional_domain(inputs.target, "target"),
        target_train=loader.open_optional_domain(target_train, "target"),
        check_set=loader.open_optional_domain(inputs.check_set, "check set"),
        streams={
            name: loader.open_domain(spec, f"stream {name}")
            for name, spec in sorted(inputs.streams.items())
        },
    )


def _apply_class_numbers(domains: _Domains, class_numbers: Mapping[str, Label]) -> _Domains:
    """Converts the numeric labels of every domain whose labels are used."""
    return dataclasses.replace(
        domains,
        sources=[apply_class_numbers(source, class_numbers) for source in domains.sources],
        target=domains.target and apply_class_numbers(domains.target, class_numbers),
        check_set=domains.check_set and apply_class_numbers(domains.check_set, class_numbers),
        streams={
            name: apply_class_numbers(domain, class_numbers)
            for name, domain in domains.streams.items()
        },
    )


def _merge_into_sources(domains: _Domains, *, adapt_to_target: bool) -> _Domains:
    """Moves every training domain into the sources, for training without labels."""
    sources = [*domains.sources, *domains.unlabelled]
    if domains.target and adapt_to_target:
        sources.append(domains.target_train or domains.target)
        domains = dataclasses.replace(domains, target=None, target_train=None)
    return dataclasses.replace(domains, sources=sources, unlabelled=[])


def _create_pools(loader: _DomainLoader, domains: _Domains) -> tuple[dict[str, Pool], list[str]]:
    """Returns the pools by name, and the domain names by index."""
    target_index = len(domains.sources)
    target_domains = [domains.target, *domains.unlabelled] if domains.target else domains.unlabelled
    indexed_domains_by_pool = {
        SOURCE_STREAM: list(enumerate(domains.sources)),
        TARGET_STREAM: list(enumerate(target_domains, target_index)),
        CHECK_POOL: [(target_index, domains.check_set)] if domains.check_set else [],
    }
    if domains.target_train:
        indexed_domains_by_pool[TARGET_STREAM].append((target_index, domains.target_train))
    domain_names = [PurePath(domain.name).name for domain in (*domains.sources, *target_domains)]
    for name, domain in domains.streams.items():
        indexed_domains_by_pool[name] = [(len(domain_names), domain)]
        domain_names.append(name)
    return {
        name: loader.create_pool(indexed_domains)
        for name, indexed_domains in indexed_domains_by_pool.items()
    }, domain_names


def _encode_pool_labels(domains: _Domains, class_names: Sequence[Label]) -> dict[str, np.ndarray]:
    """Returns the labels that may affect training or checkpoint selection, by pool name."""
    source_labels = [classes.encode_labels(source, class_names) for source in domains.sources]
    labels = {SOURCE_STREAM: np.concatenate([_NO_LABELS, *source_labels]), CHECK_POOL: _NO_LABELS}
    if domains.check_set:
        labels[CHECK_POOL] = classes.encode_known_labels(domains.check_set, class_names)
    for name, domain in domains.streams.items():
        if any(label is not None for label in domain.labels):
            labels[name] = classes.encode_known_labels(domain, class_names)
    return labels


def _find_duplicates(digests: Sequence[bytes], pools: Iterable[Pool]) -> np.ndarray:
    """Returns a boolean mask of the `digests` that occur in any of `pools`."""
    pool_digests = {digest for pool in pools for digest in pool.digests}
    return np.array([digest in pool_digests for digest in digests], bool)


def _create_test_set(
    target: Domain | None,
    class_names: Sequence[Label],
    target_pool: Pool,
    labelled_pools: Iterable[Pool],
) -> Subset:
    """Returns the images of `target`; those that also occur in `labelled_pools` are UNLABELLED."""
    labels = classes.encode_target_labels(target, class_names) if target else _NO_LABELS.copy()
    is_leaked = _find_duplicates(target_pool.digests[: len(labels)], labelled_pools)
    labels[is_leaked] = classes.UNLABELLED
    return Subset(pool=TARGET_STREAM, indices=np.arange(len(labels)), labels=labels)


def build_task(
    inputs: Inputs,
    *,
    labelled: bool,
    adapt_to_target: bool,
    validation_fraction: float,
    seed: int,
    skip_unreadable: bool = False,
    hash_pixels: bool = True,
    decoder_version: int = decode.VERSION,
    inherited_classes: tuple[Label, ...] = (),
    inherited_class_numbers: Mapping[str, Label] | None = None,
) -> Task:
    """Opens, validates and splits the data of a run.

    Args:
      inputs: The domains by role.
      labelled: If False, there are no classes, and all training domains become sources.
      adapt_to_target: If False, the target is scored but is not part of the target stream.
      validation_fraction: The fraction of each source to hold out.
      seed: The seed of the validation split.
      skip_unreadable: Whether to skip unreadable images instead of raising.
      hash_pixels: Whether lossless images are identified by their pixels instead of their bytes.
      decoder_version: The `version` of `decode_image`.
      inherited_classes: The classes of an existing model, for a run without sources.
      inherited_class_numbers: The `class_numbers` of that model.

    Returns:
      The task. At least one of its streams is non-empty.

    Raises:
      UserError: If the inputs are missing, unreadable or inconsistent.
    """
    loader = _DomainLoader(
        skip_unreadable=skip_unreadable, hash_pixels=hash_pixels, decoder_version=decoder_version
    )
    domains = _open_domains(loader, inputs, adapt_to_target=adapt_to_target)
    class_names = inherited_classes
    class_numbers = inherited_class_numbers or {}
    if domains.sources:
        class_numbers = collect_class_numbers(domains.sources) if labelled else {}
    domains = _apply_class_numbers(domains, class_numbers)
    if not labelled:
        domains = _merge_into_sources(domains, adapt_to_target=adapt_to_target)
    elif domains.sources:
        for source in domains.sources:
            layout.check_directory_level(source, domains.target)
        class_names = classes.collect_source_classes(domains.sources)
    has_other_data = (domains.target and adapt_to_target) or domains.unlabelled or domains.streams
    if not domains.sources and not (inherited_classes and has_other_data):
        expected = "labelled images" if labelled else "images"
        raise UserError(f"There is no training data. Pass {expected} with --source DIR.")

    labels = _encode_pool_labels(domains, class_names)
    pools, domain_names = _create_pools(loader, domains)
    source_pool, target_pool = pools[SOURCE_STREAM], pools[TARGET_STREAM]
    test = _create_test_set(domains.target, class_names, target_pool, [pools[n] for n in labels])
    target_overlap = _find_duplicates(target_pool.digests[: len(test)], [source_pool])
    if domains.target and target_overlap.all():
        raise UserError(
            "--target must contain images that are not in the sources; every image of "
            f"'{domains.target.name}' is also in the sources. Pass another --target, or none."
        )
    check_overlap = _find_duplicates(pools[CHECK_POOL].digests, [source_pool])
    if check_overlap.any():
        logger.warning(
            "Ignoring %d of the check set's %d images, which are also in the sources.",
            check_overlap.sum(),
            len(check_overlap),
        )
    full_check_set = Subset(
        pool=CHECK_POOL, indices=np.arange(len(check_overlap)), labels=labels[CHECK_POOL]
    )

    is_validation = split.create_validation_mask(
        source_pool.digests, source_pool.domains, labels[SOURCE_STREAM], validation_fraction, seed
    )
    in_target_stream = np.ones(len(target_pool.items), bool)
    if domains.target_train or not adapt_to_target:
        in_target_stream[test.indices] = False
    stream_masks = {SOURCE_STREAM: ~is_validation, TARGET_STREAM: in_target_stream}
    streams = {}
    for name in (SOURCE_STREAM, TARGET_STREAM, *domains.streams):
        indices = pools[name].sort_by_content(stream_masks.get(name))
        streams[name] = Stream(
            pool=name,
            indices=indices,
            labels=labels[name][indices] if name in labels else None,
            seed_id=get_seed_id(name),
        )
    validation_indices = source_pool.sort_by_content(is_validation)
    return Task(
        classes=class_names,
        class_numbers=class_numbers,
        domains=tuple(domain_names),
        pools=pools,
        streams=streams,
        validation=Subset(
            pool=SOURCE_STREAM,
            indices=validation_indices,
            labels=labels[SOURCE_STREAM][validation_indices],
        ),
        check_set=full_check_set.select(~check_overlap),
        full_check_set=full_check_set,
        test=test,
        source_overlap_count=int(target_overlap.sum()),
        skipped_images=tuple(loader.skipped_images),
    )

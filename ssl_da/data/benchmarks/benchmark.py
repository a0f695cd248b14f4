"""The base class that defines a benchmark's domains, tasks and directory layouts."""

import abc
import dataclasses
import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ssl_da.data.domain import BenchmarkPath, Domain
from ssl_da.data.formats.directory import read_directory
from ssl_da.data.inputs import Inputs
from ssl_da.errors import UserError, create_unknown_name_error, format_list
from ssl_da.utils.files import as_path

logger = logging.getLogger(__name__)


def _normalize_name(name: object) -> str:
    """Removes case and punctuation, which vary between distributions of a benchmark."""
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Finds a subdirectory by name, ignoring case and punctuation.

    Args:
      directory: The parent directory, which need not exist.
      *names: The accepted names.

    Returns:
      The first match in sorted order, or None.
    """
    if not directory.is_dir():
        return None
    normalized_names = {_normalize_name(name) for name in names}
    for path in sorted(directory.iterdir()):
        if _normalize_name(path.name) in normalized_names and path.is_dir():
            return path
    return None


@dataclasses.dataclass(frozen=True)
class BenchmarkTask:
    """A choice of source and target domains.

    Attributes:
      name: The task's column in result tables.
      sources: The names of the source domains.
      target: The name of the target domain.
    """

    name: str
    sources: tuple[str, ...]
    target: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A benchmark with a directory per domain and a subdirectory per class.

    By default the tasks are leave-one-domain-out. Subclasses override the methods that open or
    read domains to support other layouts and splits.

    Attributes:
      title: The display name.
      image_counts: The domain names, with their official image counts or None.
      optional_directories: The accepted names of each optional directory level between the root
        and the domains, outermost first.
      aliases: Maps alternative domain and class names, in lower case without punctuation, to their
        canonical names.
      is_single_source: Whether the tasks are all ordered pairs of domains.
      fixed_source: If set, the source of every task.
      classes: If set, the only classes to load.
      target_classes: If set, the only classes to load from the target, for partial adaptation.
    """

    title: str
    image_counts: Mapping[str, int | None]
    optional_directories: tuple[tuple[str, ...], ...] = ()
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_single_source: bool = False
    fixed_source: str = ""
    classes: tuple[str, ...] = ()
    target_classes: tuple[str, ...] = ()

    def list_tasks(self) -> list[BenchmarkTask]:
        """Returns the tasks of the standard protocol."""
        if self.fixed_source:
            return [
                BenchmarkTask(name=target, sources=(self.fixed_source,), target=target)
                for target in self._get_other_domains(self.fixed_source)
            ]
        if self.is_single_source:
            return [
                BenchmarkTask(name=f"{source}>{target}", sources=(source,), target=target)
                for source, target in itertools.permutations(self.image_counts, 2)
            ]
        return [
            BenchmarkTask(name=target, sources=self._get_other_domains(target), target=target)
            for target in self.image_counts
        ]

    def resolve_domain_name(self, name: str) -> str:
        """Returns the canonical form of a domain name or alias, or raises `UserError`."""
        canonical_names = {_normalize_name(domain): domain for domain in self.image_counts}
        canonical_names.update(self.aliases)
        canonical_name = canonical_names.get(_normalize_name(name), "")
        if canonical_name not in self.image_counts:
            raise create_unknown_name_error(f"{self.title} domain", name, self.image_counts)
        return canonical_name

    def resolve_task(self, sources: Sequence[str], target: str) -> BenchmarkTask:
        """Resolves domain names to a task, inferring omitted names if that is unambiguous.

        Args:
          sources: The source domains, or an empty sequence to infer them.
          target: The target domain, or "" to infer it.

        Returns:
          The matching standard task, or a custom task if `sources` matches none.

        Raises:
          UserError: If a name is unknown, or is omitted and cannot be inferred.
        """
        sources = tuple(self.resolve_domain_name(source) for source in sources)
        tasks = self.list_tasks()
        if not target and len(tasks) > 1:
            raise UserError(
                f"{self.title} requires --config.data.target=DOMAIN, one of "
                f"{format_list(self.image_counts)}. To use other data, pass --source and --target."
            )
        target = self.resolve_domain_name(target) if target else tasks[0].target
        matching_tasks = [
            task
            for task in tasks
            if task.target == target and (not sources or task.sources == sources)
        ]
        if len(matching_tasks) == 1:
            return matching_tasks[0]
        if not sources:
            raise UserError(
                f"{self.title} requires --config.data.sources=DOMAIN for the target {target}, "
                f"one of {format_list(self._get_other_domains(target))}."
            )
        return BenchmarkTask(name=f"{'+'.join(sources)}>{target}", sources=sources, target=target)

    def open_task(self, root: str, task: BenchmarkTask, needs_unlabelled: bool) -> Inputs:
        """Opens the domains of a task.

        Args:
          root: The value of `data.root`.
          task: The task.
          needs_unlabelled: Whether the run trains on unlabelled images, and so must open them.

        Returns:
          The inputs of the run.

        Raises:
          UserError: If `root` does not contain the benchmark.
        """
        sources = [
            self._prepare_domain(self._read_domain(root, name), name) for name in task.sources
        ]
        target = self._read_domain(root, task.target)
        return Inputs(sources, self._prepare_domain(target, task.target, is_target=True))

    def _get_other_domains(self, excluded_name: str) -> tuple[str, ...]:
        return tuple(name for name in self.image_counts if name != excluded_name)

    def _read_domain(self, root: str, name: str) -> Domain:
        domain = read_directory(self._find_domain_directory(root, name))
        self._check_image_count(domain, name, self.image_counts[name])
        return domain

    def _list_search_directories(self, root: str) -> list[Path]:
        """Returns `root` and the optional directories that exist below it, outermost first."""
        if not root:
            raise UserError(
                f"{self.title} requires --config.data.root=DIR. To use other data, pass --source "
                "and --target."
            )
        directories = [as_path(root)]
        for names in self.optional_directories:
            if subdirectory := find_subdirectory(directories[-1], *names):
                directories.append(subdirectory)
        return directories

    def _find_domain_directory(self, root: str, name: str) -> Path:
        aliases = [alias for alias, canonical in self.aliases.items() if canonical == name]
        # Innermost first, because `root` may contain several benchmarks with this domain name.
        for directory in reversed(self._list_search_directories(root)):
            if domain_directory := find_subdirectory(directory, name, *aliases):
                return domain_directory
        raise UserError(
            f"data.root must contain the {self.title} domains {format_list(self.image_counts)}; "
            f"got '{root}', which has no directory '{name}'."
        )

    def _check_image_count(self, domain: Domain, name: str, expected_count: int | None) -> None:
        image_count = len(self._filter_classes(domain, self.classes).items)
        if expected_count and image_count != expected_count:
            logger.warning(
                "%s %s has %d images; the official count is %d.",
                self.title,
                name,
                image_count,
                expected_count,
            )

    def _prepare_domain(self, domain: Domain, name: str, *, is_target: bool = False) -> Domain:
        """Renames a domain, filters its classes and converts its paths to `BenchmarkPath`."""
        classes = self.target_classes if is_target and self.target_classes else self.classes
        domain = self._filter_classes(domain, classes)
        items = [BenchmarkPath(item) if isinstance(item, str) else item for item in domain.items]
        return dataclasses.replace(domain, name=name, items=items)

    def _filter_classes(self, domain: Domain, classes: tuple[str, ...]) -> Domain:
        """Selects the images of `classes` and resolves aliases. Empty `classes` selects all."""
        if not classes:
            return domain
        class_keys = {_normalize_name(name) for name in classes}
        items, labels = [], []
        for item, label in zip(domain.items, domain.labels, strict=True):
            canonical_label = self.aliases.get(_normalize_name(label), label)
            if _normalize_name(canonical_label) in class_keys:
                items.append(item)
                labels.append(canonical_label)
        if not items:
            raise UserError(
                f"'{domain.name}' has none of the {self.title} classes: {format_list(classes)}."
            )
        return Domain(domain.name, items, labels)


class SplitBenchmark(Benchmark, abc.ABC):
    """A benchmark whose domains each have a train split and a test split."""

    def open_task(self, root: str, task: BenchmarkTask, needs_unlabelled: bool) -> Inputs:
        """Opens the train splits for training and adaptation, and the target's test split."""
        return Inputs(
            sources=[self._open_split(root, name, "train") for name in task.sources],
            target_train=self._open_split(root, task.target, "train") if needs_unlabelled else None,
            target=self._open_split(root, task.target, "test"),
        )

    @abc.abstractmethod
    def _open_split(self, root: str, name: str, split: str) -> Domain:
        """Opens the "train" or "test" split of the domain `name`."""

"""VLCS, which trains on 70% of each source and evaluates on 30% of the target."""

import hashlib
from pathlib import Path

from ssl_da.data.benchmarks.benchmark import SplitBenchmark, find_subdirectory
from ssl_da.data.domain import Domain, Item, Label
from ssl_da.data.formats.directory import read_directory
from ssl_da.errors import UserError


def _compute_train_count(image_count: int) -> int:
    """Returns 70% of `image_count`, rounded half up as in the published split."""
    return (7 * image_count + 5) // 10


def _read_published_split(directory: Path, split: str) -> Domain:
    if split == "test":
        names = ["test"]
    elif find_subdirectory(directory, "full"):  # The union of `train` and `crossval`.
        names = ["full"]
    else:
        names = ["train", "crossval"]
    items: list[Item] = []
    labels: list[Label | None] = []
    for name in names:
        if subdirectory := find_subdirectory(directory, name):
            domain = read_directory(subdirectory)
            items.extend(domain.items)
            labels.extend(domain.labels)
    if not items:
        raise UserError(
            f"'{directory}' has the subdirectory 'test', so it must also have 'full' or 'train'."
        )
    return Domain(str(directory), items, labels)


def _read_hashed_split(directory: Path, split: str) -> Domain:
    """Splits a domain by the hashes of its labels and file names, independently of the seed."""
    domain = read_directory(directory)
    paths = domain.get_image_names()

    def hash_row(row: int) -> bytes:
        return hashlib.sha256(f"{domain.labels[row]}/{Path(paths[row]).name}".encode()).digest()

    rows = sorted(range(len(paths)), key=hash_row)
    train_count = _compute_train_count(len(rows))
    rows = rows[train_count:] if split == "test" else rows[:train_count]
    return Domain(
        str(directory), [paths[row] for row in rows], [domain.labels[row] for row in rows]
    )


class Vlcs(SplitBenchmark):
    """Reads the published split if it exists, and otherwise derives one from the file names."""

    def _open_split(self, root: str, name: str, split: str) -> Domain:
        directory = self._find_domain_directory(root, name)
        if find_subdirectory(directory, "test"):
            domain = _read_published_split(directory, split)
        else:
            domain = _read_hashed_split(directory, split)
        total_count = self.image_counts[name] or 0
        train_count = _compute_train_count(total_count)
        expected_count = total_count - train_count if split == "test" else train_count
        self._check_image_count(domain, f"{name} ({split} split)", expected_count)
        return self._prepare_domain(domain, name)

"""CompCars, in which each (year, viewpoint) pair is a domain and the classes are car types."""

import collections
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ssl_da.data.benchmarks.benchmark import Benchmark, BenchmarkTask
from ssl_da.data.domain import Domain
from ssl_da.data.inputs import Inputs
from ssl_da.errors import UserError

logger = logging.getLogger(__name__)

_YEARS = [str(year) for year in range(2009, 2015)]
DOMAINS = [f"{year}-{viewpoint}" for year in _YEARS for viewpoint in range(1, 6)]
_CLASS_BY_TYPE_ID = {"1": "MPV", "2": "SUV", "3": "sedan", "4": "hatchback"}
_LIST_FILENAME = "car-images.txt"
_EXPECTED_IMAGE_COUNT = 24151


class _Record(NamedTuple):
    path: Path
    domain_name: str
    label: str


def _read_lines(path: Path) -> list[str]:
    return [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def _read_list_records(list_path: Path, image_directory: Path) -> Iterator[_Record]:
    """Parses the published list of the paper's subset."""
    for line in _read_lines(list_path):
        fields = line.rsplit(maxsplit=2)
        if len(fields) != 3 or fields[1] not in DOMAINS or fields[2] not in _CLASS_BY_TYPE_ID:
            raise UserError(
                f"Each line of '{list_path}' must be '<path> <year>-<viewpoint> <type>'; "
                f"got '{line}'."
            )
        path, domain_name, type_id = fields
        # Only make/model/year/name is used. The prefix is specific to the author's machine.
        components = path.replace("\\", "/").split("/")[-4:]
        yield _Record(
            image_directory.joinpath(*components), domain_name, _CLASS_BY_TYPE_ID[type_id]
        )


def _read_release_records(release_directory: Path) -> Iterator[_Record]:
    """Selects the paper's subset using the annotations of the original release."""
    attribute_rows = map(str.split, _read_lines(release_directory / "misc" / "attributes.txt"))
    type_id_by_model = {fields[0]: fields[-1] for fields in attribute_rows}
    image_directory = release_directory / "image"
    for path in sorted(image_directory.glob("*/*/*/[!.]*.jpg")):
        relative_path = path.relative_to(image_directory)
        _, model, year, _ = relative_path.parts
        type_id = type_id_by_model.get(model, "")
        if type_id not in _CLASS_BY_TYPE_ID or year not in _YEARS:
            continue
        annotation_path = release_directory / "label" / relative_path.with_suffix(".txt")
        viewpoint = _read_lines(annotation_path)[0].strip()
        domain_name = f"{year}-{viewpoint}"
        if domain_name in DOMAINS:
            yield _Record(path, domain_name, _CLASS_BY_TYPE_ID[type_id])


def _find_image_directory(directories: list[Path]) -> Path | None:
    """Returns the first directory that contains entries named by numeric make IDs."""
    for directory in directories:
        if any(path.name.isdigit() for path in directory.iterdir()):
            return directory
    return None


class CompCars(Benchmark):
    """Reads the published list of images if it exists, and otherwise the original release."""

    def open_task(self, root: str, task: BenchmarkTask, needs_unlabelled: bool) -> Inputs:
        """Opens the task's domains and, if `needs_unlabelled`, all others as unlabelled data."""
        records_by_domain = collections.defaultdict(list)
        for record in self._read_records(root):
            records_by_domain[record.domain_name].append(record)
        image_count = sum(len(records) for records in records_by_domain.values())
        if image_count != _EXPECTED_IMAGE_COUNT:
            logger.warning(
                "CompCars has %d images; the paper's subset has %d.",
                image_count,
                _EXPECTED_IMAGE_COUNT,
            )

        def create_domain(name: str) -> Domain:
            paths = [str(record.path) for record in records_by_domain[name]]
            labels = [record.label for record in records_by_domain[name]]
            return self._prepare_domain(Domain(name, paths, labels), name)

        other_names = sorted(records_by_domain.keys() - {*task.sources, task.target})
        return Inputs(
            sources=[create_domain(name) for name in task.sources],
            target=create_domain(task.target),
            unlabelled=[create_domain(name) for name in other_names] if needs_unlabelled else [],
        )

    def _read_records(self, root: str) -> Iterator[_Record]:
        directories = self._list_search_directories(root)
        release_directory = next((path for path in directories if (path / "image").is_dir()), None)
        for directory in directories:
            list_path = directory / _LIST_FILENAME
            if not list_path.is_file():
                continue
            if release_directory:
                return _read_list_records(list_path, release_directory / "image")
            return _read_list_records(list_path, _find_image_directory(directories) or directory)
        if not release_directory or not (release_directory / "misc" / "attributes.txt").is_file():
            raise UserError(
                "data.root must contain the CompCars directories 'image', 'label' and 'misc', or "
                f"the list '{_LIST_FILENAME}'; got '{root}', which contains neither."
            )
        return _read_release_records(release_directory)

"""Compares the default recipe with source-only training on imbalanced, partial and small datasets.

The datasets are subsets of PACS, Office-31 and digits. Unrecognized arguments are passed to
`ssl-da sweep`.
"""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ssl_da import cli
from ssl_da.data.formats import open_domain

_IMBALANCE_RATIO = 20
_FEW_SHOT_IMAGE_COUNT = 10
_DIGIT_IMAGE_COUNT = 1000

type ClassLimit = Callable[[int, int], int | None]
"""Maps `(class_index, class_count)` to the class's maximum image count; None is unlimited."""


def _get_no_limit(class_index: int, class_count: int) -> None:
    return None


def _get_odd_classes_limit(class_index: int, class_count: int) -> int | None:
    """Excludes the classes with an even index, which leaves three of the seven in PACS."""
    return None if class_index % 2 == 1 else 0


def _get_few_shot_limit(class_index: int, class_count: int) -> int:
    return _FEW_SHOT_IMAGE_COUNT


def _get_imbalanced_limit(class_index: int, class_count: int, *, max_image_count: int) -> int:
    """Decays geometrically from `max_image_count` to `max_image_count / _IMBALANCE_RATIO`."""
    return round(max_image_count / _IMBALANCE_RATIO ** (class_index / (class_count - 1)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SubsetTask:
    """A source and a target directory, each with its per-class image limit."""

    source: Path
    target: Path
    source_limit: ClassLimit = _get_no_limit
    target_limit: ClassLimit


def _create_subset(directory: Path, get_limit: ClassLimit, output_directory: Path) -> Path:
    """Fills `output_directory` with class directories of symlinks to a seeded random subset."""
    domain = open_domain(directory)
    rng = np.random.default_rng(0)
    paths = np.array(domain.get_image_names())
    labels = np.array(domain.labels)
    class_names = rng.permutation(np.unique(labels))
    for class_index, class_name in enumerate(class_names):
        class_paths = rng.permutation(paths[labels == class_name])
        limit = get_limit(class_index, len(class_names))
        for path in map(Path, class_paths[:limit]):
            symlink = output_directory / class_name / path.name
            symlink.parent.mkdir(parents=True, exist_ok=True)
            if not symlink.exists():
                symlink.symlink_to(path.absolute())
    return output_directory


def _truncate_npz(input_path: Path, output_path: Path) -> Path:
    """Writes the first `_DIGIT_IMAGE_COUNT` images and labels to `output_path`."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with np.load(input_path) as arrays:
        np.savez(
            output_path,
            images=arrays["images"][:_DIGIT_IMAGE_COUNT],
            labels=arrays["labels"][:_DIGIT_IMAGE_COUNT],
        )
    return output_path


def _list_subset_tasks(pacs: Path | None, office31: Path | None) -> dict[str, _SubsetTask]:
    tasks = {}
    if pacs:
        photo, cartoon = pacs / "photo", pacs / "cartoon"
        tasks["cartoon_three_classes"] = _SubsetTask(
            source=photo, target=cartoon, target_limit=_get_odd_classes_limit
        )
        tasks["cartoon_skewed"] = _SubsetTask(
            source=photo,
            target=cartoon,
            target_limit=functools.partial(_get_imbalanced_limit, max_image_count=280),
        )
        tasks["cartoon_few_shot"] = _SubsetTask(
            source=photo,
            target=cartoon,
            source_limit=_get_few_shot_limit,
            target_limit=_get_few_shot_limit,
        )
    if office31:
        amazon, webcam = office31 / "amazon", office31 / "webcam"
        tasks["webcam_skewed"] = _SubsetTask(
            source=amazon,
            target=webcam,
            target_limit=functools.partial(_get_imbalanced_limit, max_image_count=20),
        )
        tasks["webcam_few_shot"] = _SubsetTask(
            source=amazon,
            target=webcam,
            source_limit=_get_few_shot_limit,
            target_limit=_get_few_shot_limit,
        )
    return tasks


def _generate_cases(args: argparse.Namespace) -> Iterator[tuple[str, list[str]]]:
    """Writes the data of each case, and yields its name and its flags for `ssl-da sweep`."""
    data_directory = args.output / "data"
    if args.pacs:
        flags = [
            f"--source={args.pacs / 'photo'}",
            f"--target={args.pacs / 'sketch'}",
            "--config.data.adapt_to_target=false",
        ]
        yield "sketch_unseen", flags
    for name, task in _list_subset_tasks(args.pacs, args.office31).items():
        case_directory = data_directory / name
        source = _create_subset(task.source, task.source_limit, case_directory / task.source.name)
        target = _create_subset(task.target, task.target_limit, case_directory / name)
        yield name, [f"--source={source}", f"--target={target}"]
    if args.digits:
        source, target = (_truncate_npz(path, data_directory / path.name) for path in args.digits)
        yield "digits", [f"--source={source}", f"--target={target}"]


def main() -> None:
    """Runs one sweep per case, prints the report, and exits with 1 if any sweep failed."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--output", type=Path, required=True, help="directory for the subsets and the workdirs"
    )
    parser.add_argument("--pacs", type=Path, help="directory of the four PACS domains")
    parser.add_argument("--office31", type=Path, help="directory of the three Office-31 domains")
    parser.add_argument(
        "--digits",
        type=Path,
        nargs=2,
        metavar=("MNIST.npz", "MNIST_M.npz"),
        help="source and target files of the digits case",
    )
    args, extra_flags = parser.parse_known_args()
    runs_directory = args.output / "runs"
    sweep_statuses = []
    for name, data_flags in _generate_cases(args):
        command = ["sweep", f"--workdir={runs_directory / name}", "--variants=deepall,best"]
        sweep_statuses.append(cli.main(command + data_flags + extra_flags))
    report_status = cli.main(["report", str(runs_directory)])
    sys.exit(report_status or int(any(sweep_statuses)))


if __name__ == "__main__":
    main()

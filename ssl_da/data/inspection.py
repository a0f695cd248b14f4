"""Collects the class counts, errors and duplicates that `ssl-da check` reports."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from ssl_da.data import classes, scan
from ssl_da.data.class_numbers import apply_class_numbers, collect_class_numbers
from ssl_da.data.domain import Domain, Label
from ssl_da.data.inputs import Inputs
from ssl_da.data.task_builder import build_task
from ssl_da.errors import UserError, format_list


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inspection:
    """The result of `inspect_domains`.

    Attributes:
      domains: The inspected domains.
      rows_by_class: `rows_by_class[label][domain]` indexes the readable images of a class and
        domain. Images without a class have the label None.
      mismatches: Messages about classes that are missing, empty or spelt differently in a domain.
      training_errors: The errors that would stop training on the readable images, with the first
        domain as the source.
      image_errors: For each domain, the error message of each unreadable image, by index.
      duplicates: The groups of identical images, as (domain index, image index) pairs.
    """

    domains: Sequence[Domain]
    rows_by_class: dict[Label | None, list[list[int]]]
    mismatches: list[str]
    training_errors: list[str]
    image_errors: list[scan.ImageErrors]
    duplicates: list[list[tuple[int, int]]]


def _collect_classes(domains: Sequence[Domain]) -> dict[str, Label]:
    """Merges the labels of the first labelled domain and of later domains that overlap them."""
    class_by_key: dict[str, Label] = {}
    for domain in domains:
        label_by_key = classes.get_labels_by_key(domain)
        if not class_by_key or label_by_key.keys() & class_by_key.keys():
            class_by_key = label_by_key | class_by_key
    return dict(sorted(class_by_key.items()))


def _find_training_errors(
    domains: Sequence[Domain], image_errors: Sequence[scan.ImageErrors]
) -> list[str]:
    """Builds a task for the first domain with each other as the target, and returns the errors."""
    try:
        source, *targets = map(Domain.drop_rows, domains, image_errors)
    except UserError as error:  # A domain has no readable image.
        return [str(error)]
    messages = []
    for inputs in [Inputs([source], target) for target in targets] or [Inputs([source])]:
        try:
            build_task(
                inputs,
                # A single domain without labels is checked as a target, not as a source.
                labelled=bool(targets or source.get_unique_labels()),
                adapt_to_target=True,
                validation_fraction=0.0,
                seed=0,
            )
        except UserError as error:
            messages.append(str(error))
    return list(dict.fromkeys(messages))


def _describe_mismatches(domain: Domain, class_by_key: dict[str, Label]) -> Iterator[str]:
    keys = {label: classes.normalize_class_name(label) for label in domain.get_unique_labels()}
    unknown_labels = [label for label, key in keys.items() if key not in class_by_key]
    missing_classes = [name for key, name in class_by_key.items() if key not in keys.values()]
    renamed_labels = [
        f"{label} as {class_by_key[key]}"
        for label, key in keys.items()
        if key in class_by_key and str(class_by_key[key]) != str(label)
    ]
    if unknown_labels:
        yield (
            f"'{domain.name}' shares no class: its labels {format_list(unknown_labels)} are "
            "ignored, so it is not scored as a target."
        )
    elif keys and missing_classes:
        yield f"'{domain.name}' is missing {format_list(missing_classes, limit=30)}."
    if renamed_labels:
        yield f"'{domain.name}' has labels mapped to classes: {format_list(renamed_labels)}."
    if domain.label_hint:
        yield f"'{domain.name}' has unlabelled images. {domain.label_hint}"
    if domain.empty_directories:
        yield f"'{domain.name}' has no images in {format_list(domain.empty_directories)}."


def inspect_domains(domains: Sequence[Domain]) -> Inspection:
    """Decodes every image and compares the domains' classes and contents.

    Args:
      domains: The source domain, followed by any other domains.

    Returns:
      The images by class, and the problems that were detected.
    """
    with contextlib.suppress(UserError):  # `_find_training_errors` reports it.
        class_numbers = collect_class_numbers(domains[:1])
        domains = [apply_class_numbers(domain, class_numbers) for domain in domains]
    class_by_key = _collect_classes(domains)
    rows_by_class: dict[Label | None, list[list[int]]] = {
        name: [[] for _ in domains] for name in [*class_by_key.values(), None]
    }
    images_by_digest = collections.defaultdict(list)
    image_errors: list[scan.ImageErrors] = []
    mismatches: list[str] = []
    for domain_index, domain in enumerate(domains):
        digests, errors = scan.validate_images(domain.items)
        image_errors.append(errors)
        mismatches.extend(_describe_mismatches(domain, class_by_key))
        class_by_label: dict[Label | None, Label | None] = {
            label: class_by_key.get(classes.normalize_class_name(label))
            for label in domain.get_unique_labels()
        }
        for row, (label, digest) in enumerate(zip(domain.labels, digests, strict=True)):
            if row not in errors:
                rows_by_class[class_by_label.get(label)][domain_index].append(row)
                images_by_digest[digest].append((domain_index, row))
    return Inspection(
        domains=domains,
        rows_by_class={name: rows for name, rows in rows_by_class.items() if any(rows)},
        mismatches=mismatches,
        training_errors=_find_training_errors(domains, image_errors),
        image_errors=image_errors,
        duplicates=[group for group in images_by_digest.values() if len(group) > 1],
    )

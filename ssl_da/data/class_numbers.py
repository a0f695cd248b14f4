"""Maps numeric labels to classes consistently across tables.

A table's numeric labels become directory names if the two correspond, so `train.txt` may have
named classes while `val.txt`, whose images are in one directory, has only their numbers.
"""

import dataclasses
import difflib
import itertools
from collections.abc import Mapping, Sequence

from ssl_da.data.classes import check_label_offset, normalize_class_name
from ssl_da.data.domain import Domain, Label
from ssl_da.errors import UserError

_MAX_COMPARED_NAMES = 100
_MIN_NAME_SIMILARITY = 0.8


def _has_named_classes(domain: Domain) -> bool:
    return any(key != normalize_class_name(name) for key, name in domain.class_numbers.items())


def _check_names_agree(domain: Domain, class_numbers: Mapping[str, Label]) -> None:
    """Rejects a number whose directory, such as "dogs", is named like another number's class."""
    number_by_key = {normalize_class_name(name): number for number, name in class_numbers.items()}
    for number, name in itertools.islice(domain.class_numbers.items(), _MAX_COMPARED_NAMES):
        similar_keys = difflib.get_close_matches(
            normalize_class_name(name), number_by_key, cutoff=_MIN_NAME_SIMILARITY
        )
        if similar_keys and number not in map(number_by_key.get, similar_keys):
            raise UserError(
                f"'{domain.name}' must number its classes as the sources do; got {number} for "
                f"'{name}', but {number_by_key[similar_keys[0]]} for the sources' "
                f"'{similar_keys[0]}'. Give the directories the same names in both."
            )


def apply_class_numbers(domain: Domain, class_numbers: Mapping[str, Label]) -> Domain:
    """Converts a table's numeric labels to the classes that have those numbers in the sources.

    Args:
      domain: Any domain.
      class_numbers: The result of `collect_class_numbers`.

    Returns:
      The relabelled domain. It is unchanged if it has no numeric labels, or if its directories
      name any of the classes, because it may then number them in another order.

    Raises:
      UserError: If one numbering starts from 0 and the other from 1, or similar directory names
        have different numbers.
    """
    if not (domain.class_numbers and class_numbers):
        return domain
    class_keys = set(map(normalize_class_name, class_numbers.values()))
    label_keys = set(map(normalize_class_name, domain.class_numbers.values()))
    if _has_named_classes(domain) and label_keys & class_keys:
        return domain
    if label_keys <= class_keys and not label_keys <= class_numbers.keys():
        return domain  # The labels are the names of numbered directories.
    check_label_offset(domain.name, domain.class_numbers, class_numbers)
    if _has_named_classes(domain):
        _check_names_agree(domain, class_numbers)
    resolved_numbers = {
        key: class_numbers.get(key, name) for key, name in domain.class_numbers.items()
    }
    class_by_key = {
        normalize_class_name(name): resolved_numbers[key]
        for key, name in domain.class_numbers.items()
    }
    class_by_label: dict[Label | None, Label] = {
        label: class_by_key[normalize_class_name(label)] for label in domain.get_unique_labels()
    }
    labels = [class_by_label.get(label) for label in domain.labels]
    return dataclasses.replace(domain, labels=labels, class_numbers=resolved_numbers)


def collect_class_numbers(sources: Sequence[Domain]) -> dict[str, Label]:
    """Returns the class of each number in the sources' tables; empty if the tables disagree."""
    class_numbers: dict[str, Label] = {}
    for source in sorted(sources, key=_has_named_classes, reverse=True):
        for key, name in apply_class_numbers(source, class_numbers).class_numbers.items():
            known_name = class_numbers.setdefault(key, name)
            if normalize_class_name(known_name) != normalize_class_name(name):
                return {}
    return class_numbers

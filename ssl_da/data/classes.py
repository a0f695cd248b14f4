"""Maps labels to class indices. Labels are matched by name; see `normalize_class_name`."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from ssl_da.data.domain import Domain, Label
from ssl_da.errors import UserError, create_unknown_name_error, format_list

logger = logging.getLogger(__name__)

UNLABELLED = -1

_MAX_INDEX_DIGITS = 20


def _fold_name(label: Label) -> str:
    # macOS stores file names in decomposed form (NFD).
    return unicodedata.normalize("NFC", str(label)).casefold()


def normalize_class_name(label: Label) -> str:
    """Returns the key by which a label is matched: case-folded, NFC, without leading zeros."""
    name = _fold_name(label)
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def get_labels_by_key(domain: Domain) -> dict[str, Label]:
    """Returns the distinct labels of a domain, keyed by their normalized names."""
    return {normalize_class_name(label): label for label in domain.get_unique_labels()}


def _require_labels(domain: Domain) -> None:
    if None not in domain.labels:
        return
    unlabelled_names = [
        name
        for name, label in zip(domain.get_image_names(), domain.labels, strict=True)
        if label is None
    ]
    hint = domain.label_hint or (
        "Move each image to a subdirectory named after its class, or specify its label."
    )
    raise UserError(
        f"Every image in '{domain.name}' must have a label, but these have none: "
        f"{format_list(unlabelled_names, limit=3)}. {hint}"
    )


def check_label_offset(name: str, labels: Iterable[Label], classes: Iterable[Label]) -> None:
    """Rejects a mix of zero-based and one-based labels, which would shift every class by one.

    Args:
      name: The name of a domain.
      labels: The domain's labels.
      classes: The classes of the sources.

    Raises:
      UserError: If `labels` and `classes` are the same numbers, offset by one.
    """
    domain_names = set(map(normalize_class_name, labels))
    class_names = set(map(normalize_class_name, classes))
    if not all(
        key.isdecimal() and len(key) < _MAX_INDEX_DIGITS for key in domain_names | class_names
    ):
        return
    lower, upper = sorted([sorted(map(int, domain_names)), sorted(map(int, class_names))])
    if lower[:1] == [0] and upper == [number + 1 for number in lower]:
        raise UserError(
            f"'{name}' and the sources must number their classes identically; got labels "
            "that start from 0 and from 1. Use the same numbers in both, or use class names."
        )


def _check_letter_classes(domain: Domain) -> None:
    """Rejects labels such as "A" and "a", which would be merged but may be different classes."""
    letters = {str(label) for label in domain.get_unique_labels() if len(str(label)) == 1}
    for letter in sorted(letters):
        if letter.isupper() and letter.lower() in letters:
            raise UserError(
                f"The classes of '{domain.name}' must differ in more than letter case; got "
                f"'{letter}' and '{letter.lower()}'. Rename one, such as to 'upper_{letter}', or "
                "use the same spelling for both."
            )


def collect_source_classes(sources: Sequence[Domain]) -> tuple[Label, ...]:
    """Collects the union of the sources' classes.

    Args:
      sources: The labelled domains.

    Returns:
      The sorted classes, each spelt as in the first source that has it. They are integers if all
      labels are integers, and strings otherwise.

    Raises:
      UserError: If an image has no label, a source shares no class with the preceding ones, the
        numbering is inconsistent, a class has no images, or there are fewer than two classes.
    """
    classes: dict[str, Label] = {}
    for source in sources:
        _require_labels(source)
        check_label_offset(source.name, source.get_unique_labels(), classes)
        _check_letter_classes(source)
        source_classes = get_labels_by_key(source)
        if classes and classes.keys().isdisjoint(source_classes):
            raise UserError(
                f"'{source.name}' shares no class with the preceding sources: expected some of "
                f"{format_list(classes.values(), limit=4)}; got "
                f"{format_list(source_classes.values(), limit=4)}. Use the same class names, and "
                "check for an extra directory level."
            )
        classes = source_classes | classes
    for source in sources:
        empty_classes = [
            repr(name)
            for name in source.empty_directories
            if normalize_class_name(name) not in classes
        ]
        if empty_classes:
            raise UserError(
                f"The class directory {format_list(empty_classes)} in '{source.name}' is empty. "
                "Add images to it or remove it."
            )
    if len(classes) < 2:
        raise UserError(
            "The sources must have at least two classes; got the single class "
            f"'{format_list(classes.values())}'. If that directory contains the class "
            "directories, pass it as the source."
        )
    if all(isinstance(label, int) for label in classes.values()):
        return tuple(sorted(classes.values()))
    return tuple(sorted(map(str, classes.values()), key=_fold_name))


def encode_labels(domain: Domain, classes: Sequence[Label]) -> np.ndarray:
    """Converts a domain's labels to class indices.

    Args:
      domain: A domain of N images.
      classes: The classes, in index order.

    Returns:
      int32 [N], with `UNLABELLED` where the label is missing or not in `classes`.

    Raises:
      UserError: If one of `domain` and `classes` is numbered from 0 and the other from 1.
    """
    check_label_offset(domain.name, domain.get_unique_labels(), classes)
    index_by_key = {normalize_class_name(label): index for index, label in enumerate(classes)}
    index_by_label: dict[Label | None, int] = {
        label: index_by_key.get(normalize_class_name(label), UNLABELLED)
        for label in domain.get_unique_labels()
    }
    index_by_label[None] = UNLABELLED
    return np.array([index_by_label[label] for label in domain.labels], np.int32)


def get_class_index(label: Label, classes: Sequence[Label]) -> int:
    """Looks up the index of one label.

    Args:
      label: A class name or integer.
      classes: The classes, in index order.

    Returns:
      The index of `label` in `classes`.

    Raises:
      UserError: If `label` is not in `classes`.
    """
    key = normalize_class_name(label)
    class_keys = [normalize_class_name(name) for name in classes]
    if key not in class_keys:
        raise create_unknown_name_error("class", str(label), map(str, classes))
    return class_keys.index(key)


def _find_unknown_labels(domain: Domain, class_indices: np.ndarray) -> list[str]:
    labels = {domain.labels[row] for row in np.flatnonzero(class_indices == UNLABELLED).tolist()}
    return sorted(str(label) for label in labels - {None})


def encode_known_labels(domain: Domain, classes: Sequence[Label]) -> np.ndarray:
    """Converts labels to class indices, requiring every image to have one of `classes`.

    Args:
      domain: A domain of N images.
      classes: The model's classes, in index order.

    Returns:
      The class indices, int32 [N].

    Raises:
      UserError: If a label is missing or not in `classes`.
    """
    _require_labels(domain)
    class_indices = encode_labels(domain, classes)
    unknown_labels = _find_unknown_labels(domain, class_indices)
    if not unknown_labels:
        return class_indices
    message = (
        f"'{domain.name}' has unknown classes: {format_list(unknown_labels)}. "
        f"The model's classes are: {format_list(classes) or 'none'}."
    )
    class_keys = {normalize_class_name(name) for name in classes}
    if any(normalize_class_name(name) in class_keys for name in domain.shared_subdirectories):
        message += " They are one directory level deeper: pass a subdirectory instead."
    raise UserError(message)


def encode_target_labels(target: Domain, classes: Sequence[Label]) -> np.ndarray:
    """Converts the target's labels to class indices for evaluation, and logs any that are ignored.

    Args:
      target: A domain of N images.
      classes: The source classes, in index order.

    Returns:
      int32 [N], with `UNLABELLED` where the label is missing or is not a class, such as a
      subdirectory named after a date.
    """
    class_indices = encode_labels(target, classes)
    unknown_labels = format_list(_find_unknown_labels(target, class_indices))
    labelled_count = int((class_indices != UNLABELLED).sum())
    if 0 < labelled_count < len(class_indices):
        logger.warning(
            "Only %d of the target's %d images are scored; the others are in %s.",
            labelled_count,
            len(class_indices),
            unknown_labels or "no class",
        )
    elif classes and target.label_hint and not any(target.labels):
        logger.warning("The target is not scored. %s", target.label_hint)
    elif labelled_count == 0 and classes and any(target.labels):
        logger.info(
            "The target is not scored: its labels %s match no source class.", unknown_labels
        )
    return class_indices

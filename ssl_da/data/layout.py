"""Detects directory layouts whose top-level directories are not classes."""

import logging
import re
from collections.abc import Sequence, Set

from ssl_da.data.classes import get_labels_by_key, normalize_class_name
from ssl_da.data.domain import Domain
from ssl_da.errors import UserError, format_list

logger = logging.getLogger(__name__)

_SPLIT_PATTERN = re.compile(
    r"((seg|images?|imgs?|data|dataset|split|public|private|final)[ _-]?)?"
    r"((?P<train>train(ing|val)?)|(?P<validation>val(id|idation)?|dev)"
    r"|(?P<test>test(ing)?|eval(uation)?|holdout))"
    r"([ _-]?(set|data|dataset|split|images?|imgs?|dir|folder|v?\d+))*"
)
# Beside ordinary classes, `train` is a vehicle and `valid` is the opposite of `invalid`.
_HELD_OUT_NAMES = {"test", "testing", "val", "validation", "unlabelled", "unlabeled"}
# If `train` has only such siblings, it is a split.
_TRAIN_SIBLING_PATTERN = re.compile(
    r"(test|val|unlabell?ed|pred(ict(ions?)?)?|inference|submission|target)([ _-].*)?"
)
_TEST_CLASS_COUNTERPARTS = {"control", "reference", "baseline"}


def _get_split_kind(name: str) -> str | None:
    """Returns "train", "validation" or "test" if `name` is a usual name of that split."""
    match = _SPLIT_PATTERN.fullmatch(normalize_class_name(name))
    return next(kind for kind, text in match.groupdict().items() if text) if match else None


def _find_split_directories(domain: Domain, other_keys: Set[str]) -> list[str]:
    """Returns the top-level directories that are splits, given the other domain's class keys."""
    keys = {name: normalize_class_name(name) for name in domain.subdirectories}
    kinds = {name: kind for name in keys if (kind := _get_split_kind(name))}
    if len(set(kinds.values())) > 1:
        return list(kinds)
    sibling_keys = [key for name, key in keys.items() if kinds.get(name) != "train"]
    if 0 < len(sibling_keys) < len(keys) and all(
        map(_TRAIN_SIBLING_PATTERN.fullmatch, sibling_keys)
    ):
        return list(keys)
    class_keys = other_keys | set(keys.values())
    for name in kinds:
        if len(class_keys & set(map(normalize_class_name, domain.subdirectories[name]))) > 1:
            return [name]
    if len(keys) < 3 or class_keys & _TEST_CLASS_COUNTERPARTS:
        return []
    return [name for name, key in keys.items() if key in _HELD_OUT_NAMES - other_keys]


def _check_no_splits(domain: Domain, split_names: Sequence[str]) -> None:
    if not split_names:
        return
    message = (
        f"'{domain.name}' must contain class directories; got the splits "
        f"{format_list(split_names, limit=4)}. "
    )
    nested_names = [name for name in split_names if len(domain.subdirectories[name]) > 1]
    if nested_names:
        name = min(nested_names, key=lambda name: _get_split_kind(name) != "train")
        message += (
            f"They are an extra directory level: pass one split, such as '{domain.name}/{name}'."
        )
    elif len(split_names) == 1:
        message += f"Move '{domain.name}/{split_names[0]}' elsewhere, and pass it separately."
    else:
        message += (
            f"Their images, such as those in '{domain.name}/{split_names[0]}', are in no class "
            "directories: pass the table that has their labels."
        )
    raise UserError(f"{message} If these names are classes, specify the labels in a list file.")


def check_directory_level(source: Domain, target: Domain | None = None) -> None:
    """Detects a source whose top-level directories are splits or domains instead of classes.

    Training on such a source would succeed without any sign of the error. If all top-level
    directories have the same subdirectories but the evidence is inconclusive, logs a warning.

    Args:
      source: The source domain.
      target: The target domain, whose labels are compared with both directory levels.

    Raises:
      UserError: If top-level directories are splits that would be read as classes, or only their
        subdirectories match the target's labels.
    """
    outer_keys = set(get_labels_by_key(source))
    target_keys = set(get_labels_by_key(target)) if target else set()
    _check_no_splits(source, _find_split_directories(source, target_keys))
    if target:
        # A target's splits are not scored, unless one has the name of a class, such as `train`.
        target_splits = _find_split_directories(target, outer_keys)
        if outer_keys & set(map(normalize_class_name, target_splits)):
            _check_no_splits(target, target_splits)

    inner_keys = {normalize_class_name(name) for name in source.shared_subdirectories}
    if len(outer_keys) < 2 or len(inner_keys) < 2:
        return
    message = (
        f"In '{source.name}', the directories {format_list(sorted(outer_keys), limit=4)} all "
        f"contain the subdirectories {format_list(source.shared_subdirectories, limit=4)}. If "
        "those are the classes, there is an extra directory level: pass each outer directory as "
        "a separate source or target."
    )
    target_matches_inner_only = len(target_keys & inner_keys) > 1 and not target_keys & outer_keys
    # Names with digits may be dates, which a source and a target can share without being classes.
    has_digits = any(character.isdigit() for key in inner_keys for character in key)
    if target_matches_inner_only and not has_digits:
        raise UserError(f"{message} Otherwise, specify the labels in a list file.")
    logger.warning(message)

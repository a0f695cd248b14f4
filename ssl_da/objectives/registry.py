"""Builds loss terms from the entries of `config.loss`."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ssl_da.errors import UserError, create_unknown_name_error, format_list
from ssl_da.models.backbones import get_backbone
from ssl_da.objectives.adversarial import Adversarial
from ssl_da.objectives.class_weights import ClassWeights
from ssl_da.objectives.classification import Classification
from ssl_da.objectives.domain_task import DomainMasking, DomainTask
from ssl_da.objectives.entropy import Diversity, Entropy, Impurity
from ssl_da.objectives.hooks import WeightAveraging
from ssl_da.objectives.method import LossScalars
from ssl_da.objectives.pretext import Jigsaw, Pretext, Rotation
from ssl_da.objectives.self_training import SelfTraining
from ssl_da.objectives.term import Term

TERMS: dict[str, type[Term]] = {
    "adversarial": Adversarial,
    "class_weights": ClassWeights,
    "classification": Classification,
    "diversity": Diversity,
    "domain_masking": DomainMasking,
    "domain_task": DomainTask,
    "entropy": Entropy,
    "impurity": Impurity,
    "jigsaw": Jigsaw,
    "rotation": Rotation,
    "self_training": SelfTraining,
}
"""The built-in terms. run.json stores these names, so they are part of the workdir format."""


def _build_term(entry_name: str, entry: Mapping[str, Any]) -> Term:
    fields = {key: value for key, value in entry.items() if not isinstance(value, float)}
    term_name = fields.pop("term", "")
    is_import_path = ":" in term_name or "." in term_name
    if not is_import_path and term_name not in TERMS:
        raise create_unknown_name_error(f"loss.{entry_name}.term", term_name, TERMS)
    try:
        term_class = pkgutil.resolve_name(term_name) if is_import_path else TERMS[term_name]
        term = term_class(**fields)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"Cannot build loss.{entry_name} from term={term_name!r}: {error}. term must be a "
            "built-in name or 'module:Class', and weights must be floats (1.0, not 1)."
        ) from error
    missing_keys = [key for key in term.scalar_names() if key not in entry]
    if missing_keys:
        raise UserError(
            f"loss.{entry_name} must have a float for {format_list(missing_keys)}; "
            f"got the keys {format_list(entry)}."
        )
    return term


def build_terms(config: ConfigDict) -> tuple[tuple[str, Term], ...]:
    """Builds the terms of a config.

    Args:
      config: A config with `model.backbone` resolved. The key `term` of each entry of
        `config.loss` is a name in `TERMS` or an import path "module:Class".

    Returns:
      (name, unbound term) pairs, sorted so that a run does not depend on the entries' order.

    Raises:
      UserError: If an entry is invalid.
    """
    terms = {}
    for name, entry in sorted(config.loss.to_dict().items()):
        term = _build_term(name, entry)
        if isinstance(term, Pretext):
            term = term.clone(head_init=get_backbone(config.model.backbone).head_init)
        terms[name] = term
    averaging_names = [name for name, term in terms.items() if isinstance(term, WeightAveraging)]
    if len(averaging_names) > 1:
        raise UserError(
            f"config.loss must have at most one WeightAveraging term; "
            f"got {format_list(averaging_names)}."
        )
    return tuple(terms.items())


def get_loss_scalars(config: ConfigDict) -> LossScalars:
    """Returns `config.augment.beta` and the floats of each entry of `config.loss`."""
    terms = {
        name: {key: value for key, value in entry.items() if isinstance(value, float)}
        for name, entry in config.loss.items()
    }
    return LossScalars(beta=config.augment.beta, terms=terms)

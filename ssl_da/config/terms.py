"""Builds the entries of `config.loss` for the built-in terms.

Each builder is named after its term in `objectives.registry.TERMS`, and returns a `ConfigDict`.
"""

from typing import Any

from ml_collections import ConfigDict

_SOURCE_STREAMS = ("source",)
_TARGET_STREAMS = ("target",)


def _create_entry(term: str, streams: tuple[str, ...], **settings: Any) -> ConfigDict:
    return ConfigDict({"term": term, "streams": streams, **settings})


def classification() -> ConfigDict:
    """Returns the entry of the cross-entropy loss on the sources."""
    return _create_entry("classification", _SOURCE_STREAMS, weight=1.0, ordered_only=True)


def entropy(weight: float) -> ConfigDict:
    """Returns the entry of entropy minimization on the target, with the loss weight `weight`."""
    return _create_entry("entropy", _TARGET_STREAMS, weight=float(weight))


def impurity(weight: float) -> ConfigDict:
    """Returns the entry of `losses.impurity` on the target, with the loss weight `weight`."""
    return _create_entry("impurity", _TARGET_STREAMS, weight=float(weight))


def diversity(weight: float) -> ConfigDict:
    """Returns the entry of `losses.imbalance` on the target, with the loss weight `weight`."""
    return _create_entry("diversity", _TARGET_STREAMS, weight=float(weight))


def self_training(weight: float) -> ConfigDict:
    """Returns the entry of self-training on the target, with the loss weight `weight`."""
    return _create_entry("self_training", _TARGET_STREAMS, weight=float(weight), start=0.15)


def class_weights() -> ConfigDict:
    """Returns the entry of partial adaptation's class weights."""
    return _create_entry("class_weights", _TARGET_STREAMS, start=0.25)


def adversarial(max_reversal: float) -> ConfigDict:
    """Returns the entry of DANN, whose gradient reversal factor rises to `max_reversal`."""
    return _create_entry(
        "adversarial",
        _SOURCE_STREAMS + _TARGET_STREAMS,
        weight=1.0,
        max_reversal=float(max_reversal),
    )


def domain_task(weight: float) -> ConfigDict:
    """Returns the entry of SSG's domain classification, with the loss weight `weight`."""
    return _create_entry("domain_task", _SOURCE_STREAMS + _TARGET_STREAMS, weight=float(weight))


def domain_masking(mask_ratio: float) -> ConfigDict:
    """Returns the entry of SSG's hints, each of which is masked with probability `mask_ratio`."""
    return _create_entry(
        "domain_masking", _SOURCE_STREAMS + _TARGET_STREAMS, mask_ratio=float(mask_ratio), hint=0.1
    )


def ramped(entry: ConfigDict, start: float, end: float) -> ConfigDict:
    """Adds a linear ramp to the weight of an entry.

    Args:
      entry: Any entry. It is modified in place.
      start: The fraction of the run until which the weight is 0.
      end: The fraction of the run at which the weight reaches its full value.

    Returns:
      `entry`.
    """
    entry.update(ramp_from=float(start), ramp_to=float(end))
    return entry


def get_weight_keys(entry: ConfigDict) -> list[str]:
    """Returns the keys of `entry` that hold loss weights."""
    return [key for key in ("weight", "source_weight", "target_weight") if key in entry]


def is_pretext(entry: ConfigDict) -> bool:
    """Returns whether `entry` is a pretext task, which has a weight for each stream."""
    return any(f"{stream}_weight" in entry for stream in entry.get("streams", ()))


def add_self_supervision(
    config: ConfigDict, streams: tuple[str, ...], beta: float, **alphas: float
) -> None:
    """Adds pretext tasks to a config.

    Args:
      config: The config. It is modified in place.
      streams: The streams that the tasks apply to.
      beta: The probability that no task is drawn for an image.
      **alphas: The loss weight of each task to add: `jigsaw`, `rotation` or both.
    """
    config.augment.beta = beta
    for task, alpha in alphas.items():
        weights = {f"{stream}_weight": float(alpha) for stream in streams}
        config.loss[task] = _create_entry(task, streams, **weights)
    if "jigsaw" in alphas:
        config.loss.jigsaw.permutations = 30
        config.loss.jigsaw.grid = config.augment.get_ref("grid")

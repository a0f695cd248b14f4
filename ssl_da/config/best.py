"""The recommended recipe: the `default` config, and the `best` variant of each benchmark.

`ssl_da.training.auto_config` resolves the keys that are None from the backbone and the data.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from ssl_da.config import terms
from ssl_da.config.schema import create_base_config

VARIANTS = {"best": "the recommended recipe"}


def create_source_only_config() -> ConfigDict:
    """Creates a config with the recommended schedule and only the classification loss."""
    config = create_base_config()
    config.augment.update(flip=0.0, jitter=0.0, grey_tile=0.0)
    config.model.frozen = None
    config.train.update(
        optimizer=None,
        learning_rate=None,
        head_rate_factor=None,
        weight_decay=None,
        warmup=0.07,
        decay="cosine",
        select="last_sound",
        calibrate=True,
    )
    return config


def create_best_config(streams: tuple[str, ...] = ("source", "target")) -> ConfigDict:
    """Creates the config of the recommended recipe.

    Args:
      streams: The streams to train on. Without "target", the adaptation losses are omitted.

    Returns:
      A config in which every loss weight except that of the classification loss is None.
    """
    config = create_source_only_config()
    config.augment.strong = 0.5
    config.model.centre_domains = True
    terms.add_self_supervision(config, streams, beta=1.0, rotation=0.0)
    config.augment.beta = None
    if "target" in streams:
        config.loss.impurity = terms.ramped(terms.impurity(0.0), start=0.1, end=0.4)
        config.loss.self_training = terms.self_training(0.0)
    for loss_name, entry in config.loss.items():
        if loss_name != "classification":
            for key in terms.get_weight_keys(entry):
                entry[key] = placeholder(float)
    return config


def create_benchmark_variant(paper_config: ConfigDict) -> ConfigDict:
    """Creates the `best` variant of a benchmark.

    Args:
      paper_config: The config of a published method. It supplies the data, backbone, batch size
        and epoch count. Its class weights are copied too, so that both methods make the same
        assumption about classes that are absent from the target.

    Returns:
      The recommended recipe under the protocol of `paper_config`.
    """
    uses_target = any("target" in entry.streams for entry in paper_config.loss.values())
    config = create_best_config(("source", "target") if uses_target else ("source",))
    config.data.update(paper_config.data.to_dict())
    config.model.update(backbone=paper_config.model.backbone, ten_crop=paper_config.model.ten_crop)
    config.train.update(epochs=paper_config.train.epochs, batch_size=paper_config.train.batch_size)
    if "class_weights" in paper_config.loss:
        config.loss.class_weights = paper_config.loss.class_weights
    return config

"""The published recipes that several benchmark configs share."""

from collections.abc import Mapping

from ml_collections import ConfigDict

from ssl_da.config import terms
from ssl_da.config.schema import create_base_config

type PretextSettings = Mapping[str, float]
"""The value of "beta", and the loss weight (alpha) of "jigsaw", "rotation" or both."""

GENERALIZATION_VARIANTS = {
    "deepall": "source only",
    "jigsaw": "jigsaw on the sources",
    "rotation": "rotation on the sources",
    "jigsaw_rotation": "jigsaw and rotation on the sources",
}
PARTIAL_ADAPTATION_VARIANTS = {
    "deepall": "source only",
    "jigsaw": "jigsaw and entropy on the target",
    "rotation": "rotation and entropy on the target",
    "jigsaw_gamma": "jigsaw and entropy, class weights, ten crops",
    "jigsaw_gamma_lambda": "jigsaw and entropy, class weights, domain discriminator, ten crops",
    "dann": "domain discriminator only",
    "pada": "domain discriminator, class weights, ten crops",
}
_SSG_MASK_PERCENTS = {f"mask_{percent}": percent for percent in (0, 25, 50, 75, 90)}
_SSG_DEFAULT_MASK_PERCENT = 95
SSG_VARIANTS = {
    "deepall": "source only, linear head",
    "ssg": "the paper's method, whose graph has no edges",
    "ssg_live_graph": "adaptive kernel bandwidth, so that the graph has edges",
    "source_loss": "graph head, source loss only",
    "source_target_loss": "graph head, source loss and target entropy",
    "source_domain_loss": "graph head, source loss and domain task",
    "linear_heads": "all three losses on linear heads",
    "prototypes": "feature means as nodes",
    "no_mask_token": "no domain hints",
    **{name: f"{percent}% of domain hints masked" for name, percent in _SSG_MASK_PERCENTS.items()},
    "released_code": "50% of domain hints masked, added after the graph; inputs normalized by 0.5",
}


def disable_augmentation(config: ConfigDict) -> None:
    """Disables random crops, flips, colour jitter and grey tiles in `config`."""
    config.augment.update(min_area=1.0, flip=0.0, jitter=0.0, grey_tile=0.0)


def set_caffe_backbone(config: ConfigDict, backbone: str = "alexnet") -> None:
    """Selects a Caffe backbone, which Bucci et al. train without flips or colour jitter.

    Args:
      config: Modified in place.
      backbone: "alexnet" or "c_cfn".
    """
    config.model.backbone = backbone
    config.augment.update(flip=0.0, jitter=0.0)


def create_generalization_config(benchmark: str, pretext: PretextSettings | None) -> ConfigDict:
    """Creates a domain generalization config (Bucci et al., equation 1).

    Args:
      benchmark: The value of `data.benchmark`.
      pretext: The pretext tasks on the sources, or None for source-only training (DeepAll).

    Returns:
      A complete config that does not train on the target.
    """
    config = create_base_config()
    config.data.update(benchmark=benchmark, adapt_to_target=False)
    if pretext:
        terms.add_self_supervision(config, ("source",), **pretext)
    return config


def create_adaptation_config(benchmark: str, pretext: PretextSettings | None) -> ConfigDict:
    """Creates a domain adaptation config (Bucci et al., equation 2).

    Args:
      benchmark: The value of `data.benchmark`.
      pretext: The pretext tasks, with equal weights on the source and the target, or None for
        source-only training (DeepAll).

    Returns:
      A complete config. With `pretext`, it also minimizes the entropy on the target.
    """
    config = create_base_config()
    config.data.benchmark = benchmark
    if pretext:
        terms.add_self_supervision(config, ("source", "target"), **pretext)
        config.loss.entropy = terms.entropy(0.1)
    return config


def create_partial_adaptation_config(benchmark: str, variant: str) -> ConfigDict:
    """Creates a partial domain adaptation config (Bucci et al., equation 3).

    Args:
      benchmark: The value of `data.benchmark`.
      variant: A key of `PARTIAL_ADAPTATION_VARIANTS`.

    Returns:
      A complete config.
    """
    config = create_base_config()
    config.data.benchmark = benchmark
    config.model.backbone = "resnet50"
    config.train.update(epochs=24, batch_size=32, learning_rate=5e-4)
    # Class weights lower the accuracy on classes that are absent from the target, so selection by
    # source validation accuracy would favour checkpoints from before adaptation.
    config.train.select = "last"
    config.train.head_rate_factor = 10.0  # As in PADA; the paper does not specify it.
    components = variant.split("_")
    if components[0] in ("jigsaw", "rotation"):
        terms.add_self_supervision(config, ("target",), beta=0.7, **{components[0]: 1.0})
        config.loss.entropy = terms.entropy(0.2)
    if "gamma" in components or variant == "pada":
        config.loss.class_weights = terms.class_weights()
        config.model.ten_crop = True
    if "lambda" in components:
        config.loss.adversarial = terms.adversarial(max_reversal=0.1)
    elif variant in ("dann", "pada"):
        config.loss.adversarial = terms.adversarial(max_reversal=1.0)
    return config


def create_ssg_config(benchmark: str, variant: str, *, batch_size: int) -> ConfigDict:
    """Creates an SSG config (Yuan et al., equations 6 to 9).

    Args:
      benchmark: The value of `data.benchmark`.
      variant: A key of `SSG_VARIANTS`.
      batch_size: The number of images per domain in each step.

    Returns:
      A complete config.
    """
    config = create_base_config()
    disable_augmentation(config)
    config.data.update(benchmark=benchmark, image_size=224, per_domain=True)
    config.model.update(backbone="resnet101", imagenet_logits=True)
    config.train.update(
        epochs=500, batch_size=batch_size, learning_rate=1e-4, drop_after=1.0, nesterov=False
    )
    if variant not in ("deepall", "linear_heads"):
        config.model.head = "graph"
    if variant not in ("deepall", "source_loss", "source_domain_loss"):
        config.loss.entropy = terms.entropy(5.0)
        config.loss.entropy.per_class = True
    if variant not in ("deepall", "source_loss", "source_target_loss"):
        config.loss.domain_task = terms.domain_task(0.1)
        if variant not in ("linear_heads", "no_mask_token"):
            mask_percent = _SSG_MASK_PERCENTS.get(variant, _SSG_DEFAULT_MASK_PERCENT)
            config.loss.domain_masking = terms.domain_masking(mask_percent / 100)
    config.graph.live = variant == "ssg_live_graph"
    config.graph.prototypes = variant == "prototypes"
    if variant == "released_code":
        config.graph.hint_after = True
        config.model.symmetric_input = True
        config.loss.domain_masking.mask_ratio = 0.5
    return config

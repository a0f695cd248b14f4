"""The backbone registry: each network with its preprocessing and pretrained weights."""

import copy
import dataclasses
import functools
from collections.abc import Callable

from flax import linen as nn
from flax.typing import Initializer
from ml_collections import ConfigDict

from ssl_da.errors import create_unknown_name_error
from ssl_da.models import alexnet, vit
from ssl_da.models.conversion import WeightConverter, convert_torchvision_weights
from ssl_da.models.digits import DigitsNet
from ssl_da.models.network import Network
from ssl_da.models.resnet import ResNet


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Describes a network, its input preprocessing and its pretrained weights.

    Attributes:
      build: Constructs the `Network`. It receives `name`, and `imagenet_logits=True` if enabled.
      weights: The default of `model.pretrained`: a hub name, "none" for random initialization, or
        None if the standard weights are not downloadable, and the user must supply them.
      image_size: The default input height and width, in pixels.
      min_image_size: The smallest supported input height and width.
      mean: The RGB mean that is subtracted from pixels in [0, 1].
      std: The RGB standard deviation that the centred pixels are divided by.
      has_imagenet_logits: Whether the network can output its 1,000 ImageNet logits as features.
      head_init: The kernel initializer of linear heads, or None for PyTorch's default.
      tile_count: The number of tiles whose features are concatenated and classified separately.
      cpu_batch_size: The evaluation batch size per CPU device, chosen to fit in the CPU cache.
      family: "plain", "resnet" or "transformer". Selects the default recipe's learning rate.
      convert_weights: Converts published tensors, keyed by name, to nested Flax variables, keyed by
        collection. The default accepts torchvision's naming and axis order.
    """

    build: Callable[..., Network]
    weights: str | None
    image_size: int = 222
    min_image_size: int = 8
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    has_imagenet_logits: bool = False
    head_init: Initializer | None = None
    tile_count: int = 1
    cpu_batch_size: int = 64
    family: str = "plain"
    convert_weights: WeightConverter = convert_torchvision_weights


def _create_resnet_backbone(name: str, depths: tuple[int, ...], *, bottleneck: bool) -> Backbone:
    return Backbone(
        functools.partial(ResNet, depths=depths, use_bottleneck=bottleneck),
        weights=f"timm/{name}.tv_in1k",
        has_imagenet_logits=True,
        family="resnet",
    )


_create_caffe_backbone = functools.partial(
    Backbone,
    weights=None,
    # Xavier uniform initialization with a gain of 0.1.
    head_init=nn.initializers.variance_scaling(0.01, "fan_avg", "uniform"),
    convert_weights=alexnet.convert_caffe_weights,
)

BACKBONES = {
    "resnet18": _create_resnet_backbone("resnet18", (2, 2, 2, 2), bottleneck=False),
    "resnet50": _create_resnet_backbone("resnet50", (3, 4, 6, 3), bottleneck=True),
    "resnet101": _create_resnet_backbone("resnet101", (3, 4, 23, 3), bottleneck=True),
    "alexnet": _create_caffe_backbone(alexnet.AlexNet, image_size=225, min_image_size=39),
    "cfn": _create_caffe_backbone(alexnet.ContextFreeNetwork, image_size=225, min_image_size=75),
    "c_cfn": _create_caffe_backbone(
        alexnet.ClassificationContextFreeNetwork,
        image_size=192,
        min_image_size=51,
        tile_count=alexnet.TILE_COUNT,
    ),
    "dinov2_small": Backbone(
        vit.Dinov2,
        weights="facebook/dinov2-small",
        image_size=224,
        min_image_size=vit.Dinov2.patch_size,
        cpu_batch_size=4,
        family="transformer",
        convert_weights=vit.convert_dinov2_weights,
    ),
    "digits": Backbone(
        DigitsNet, weights="none", image_size=33, min_image_size=16, mean=(0, 0, 0), std=(1, 1, 1)
    ),
}
DEFAULT_BACKBONES = ("dinov2_small", "resnet18")
"""The backbones that the default recipe selects: for photographs, and for small images."""


def get_backbone(name: str) -> Backbone:
    """Returns the entry of `BACKBONES` for `name`, or raises `UserError` if there is none."""
    if name not in BACKBONES:
        raise create_unknown_name_error("backbone", name, BACKBONES)
    return BACKBONES[name]


def apply_backbone_defaults(config: ConfigDict) -> ConfigDict:
    """Resolves the config values that follow from `model.backbone`.

    Args:
      config: A complete config in which `model.backbone` is set. It is not modified.

    Returns:
      A copy with `data.image_size`, `model.imagenet_logits` and `model.pretrained` resolved.
      `model.pretrained` stays "auto" if the backbone has no downloadable weights.
    """
    config = copy.deepcopy(config)
    backbone = get_backbone(config.model.backbone)
    config.data.image_size = config.data.image_size or backbone.image_size
    config.model.imagenet_logits &= backbone.has_imagenet_logits
    if config.model.pretrained == "auto":
        config.model.pretrained = backbone.weights or "auto"
    return config

"""ResNets (He et al., 2016), with torchvision's architecture and layer names."""

from flax import linen as nn
from jax import Array

from ssl_da.models import layers
from ssl_da.models.batch_norm import BatchNorm
from ssl_da.models.network import Network

_STEM_WIDTH = 64
_BOTTLENECK_EXPANSION = 4
_IMAGENET_CLASS_COUNT = 1000


class ResidualBlock(nn.Module):
    """Adds a stack of convolutions to a shortcut connection.

    Attributes:
      width: The channel count of the 3x3 convolutions.
      stride: The spatial downsampling factor.
      use_bottleneck: Whether to use 1x1, 3x3 and 1x1 convolutions with `4 * width` output channels,
        instead of two 3x3 convolutions.
    """

    width: int
    stride: int
    use_bottleneck: bool

    @nn.compact
    def __call__(self, maps: Array, training: layers.LayerContext | None) -> Array:
        # The output channels, kernel size and stride of each convolution.
        if self.use_bottleneck:
            output_width = _BOTTLENECK_EXPANSION * self.width
            conv_specs = [(self.width, 1, 1), (self.width, 3, self.stride), (output_width, 1, 1)]
        else:
            output_width = self.width
            conv_specs = [(self.width, 3, self.stride), (output_width, 3, 1)]
        residual = maps
        for layer_number, (width, size, stride) in enumerate(conv_specs, 1):
            conv = layers.Conv(width, size, stride, padding=size // 2, name=f"conv{layer_number}")
            residual = BatchNorm(training, name=f"bn{layer_number}")(conv(residual))
            if layer_number < len(conv_specs):
                residual = nn.relu(residual)
        shortcut = maps
        if self.stride > 1 or layers.get_channel_count(maps) != output_width:
            conv = layers.Conv(output_width, size=1, stride=self.stride, name="downsample_0")
            shortcut = BatchNorm(training, name="downsample_1")(conv(maps))
        return nn.relu(shortcut + residual)


class ResNet(Network):
    """Computes features with a stem and stages of residual blocks.

    Attributes:
      depths: The number of blocks in each stage.
      use_bottleneck: Whether the blocks are bottleneck blocks, as in ResNet-50 and deeper.
      imagenet_logits: Whether the features are the 1,000 ImageNet logits, instead of the
        average-pooled feature maps.
    """

    depths: tuple[int, ...]
    use_bottleneck: bool
    imagenet_logits: bool = False

    @nn.compact
    def convolve(self, maps: Array, training: layers.LayerContext | None) -> Array:
        maps = layers.Conv(_STEM_WIDTH, size=7, stride=2, padding=3, name="conv1")(maps)
        maps = BatchNorm(training, name="bn1")(maps)
        # ReLU and max pooling commute, and pooling first leaves a quarter of the elements.
        maps = nn.relu(layers.max_pool(maps, size=3, stride=2, padding=1))
        for stage_index, depth in enumerate(self.depths):
            for block_index in range(depth):
                block = ResidualBlock(
                    width=_STEM_WIDTH * 2**stage_index,
                    stride=2 if stage_index > 0 and block_index == 0 else 1,
                    use_bottleneck=self.use_bottleneck,
                    name=f"layer{stage_index + 1}_{block_index}",
                )
                maps = block(maps, training)
            maps = layers.apply_stage_hook(maps, training, stage_index)
        return maps

    @nn.compact
    def summarize(self, maps: Array, training: layers.LayerContext | None) -> Array:
        features = layers.average_pool(maps)
        if self.imagenet_logits:
            return layers.Dense(_IMAGENET_CLASS_COUNT, name="fc")(features)
        return features

"""The small convolutional network for digits of Volpi et al., 2018."""

from flax import linen as nn
from jax import Array

from ssl_da.models import layers
from ssl_da.models.network import Network

_STAGE_WIDTHS = (64, 128)
_HIDDEN_WIDTH = 1024


class DigitsNet(Network):
    """Computes 1,024 features with two convolutional stages and two fully connected layers."""

    @nn.compact
    def convolve(self, maps: Array, training: layers.LayerContext | None) -> Array:
        for stage_index, width in enumerate(_STAGE_WIDTHS):
            maps = layers.Conv(width, size=5, use_bias=True, name=f"conv{stage_index + 1}")(maps)
            maps = nn.relu(layers.max_pool(maps, size=2, stride=2))
            maps = layers.apply_stage_hook(maps, training, stage_index)
        return maps

    @nn.compact
    def summarize(self, maps: Array, training: layers.LayerContext | None) -> Array:
        features = layers.flatten(maps)
        for name in ("fc1", "fc2"):
            features = nn.relu(layers.Dense(_HIDDEN_WIDTH, name=name)(features))
        return features

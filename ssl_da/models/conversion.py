"""Building blocks for converting PyTorch state dicts to Flax variables."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from flax import traverse_util

type Variables = dict[str, Any]
"""Nested Flax variables, keyed by collection ("params", "batch_stats") and then by module."""

type StateDict = Mapping[str, np.ndarray]
"""Published tensors, keyed by their dotted PyTorch names."""

type WeightConverter = Callable[[StateDict], Variables]

WRAPPER_MODULES = frozenset({"classifier", "encoder", "features"})
"""PyTorch modules that commonly wrap a backbone or a part of it, and have no Flax counterpart."""

_TORCHVISION_CONTAINERS = WRAPPER_MODULES | {
    "attention",
    "embeddings",
    "mlp",
    "output",
    "patch_embeddings",
}
_FLAX_STATISTIC_NAMES = {"running_mean": "mean", "running_var": "var"}
_TORCH_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def parse_torch_name(name: str, containers: Collection[str]) -> tuple[str, ...]:
    """Splits a PyTorch tensor name into a Flax path.

    An index joins the name before it: "layer1.0.conv1.bias" becomes ("layer1_0", "conv1", "bias").

    Args:
      name: A key of a state dict.
      containers: Module names to omit from the path.

    Returns:
      The module names, followed by the unchanged PyTorch name of the tensor.
    """
    *modules, leaf = name.split(".")
    parts = [module for module in modules if module not in containers]
    return tuple(re.sub(r"\.(?=\d)", "_", ".".join([*parts, leaf])).split("."))


def format_torch_name(path: tuple[str, ...]) -> str:
    """Returns the PyTorch name of the variable at `path`, which starts with the collection."""
    _, *modules, leaf = path
    name = ".".join([*modules, _TORCH_LEAF_NAMES.get(leaf, leaf)])
    return re.sub(r"_(?=\d)", ".", name)


def convert_conv_kernel(weight: np.ndarray) -> np.ndarray:
    """Transposes [out, in, H, W] to [H, W, in, out].

    A tensor of another rank is returned unchanged, so that it is reported as a shape mismatch.
    """
    return weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight


def convert_torchvision_weights(tensors: StateDict) -> Variables:
    """Converts a state dict of convolutions, linear layers and normalization layers.

    The rank of a tensor named "weight" identifies its layer: 4 for a convolution, 2 for a linear
    layer and 1 for a normalization layer. Other tensors keep their axis order. A network with
    another kind of "weight", such as an embedding table, needs its own converter.

    Args:
      tensors: Tensors with torchvision's or timm's names.

    Returns:
      The collections "params" and, if there are running statistics, "batch_stats".
    """
    flat_variables = {}
    for name, tensor in tensors.items():
        *modules, leaf = parse_torch_name(name, _TORCHVISION_CONTAINERS)
        if leaf == "num_batches_tracked":
            continue
        collection = "params"
        if leaf in _FLAX_STATISTIC_NAMES:
            collection, leaf = "batch_stats", _FLAX_STATISTIC_NAMES[leaf]
        elif leaf == "weight" and tensor.ndim == 1:
            leaf = "scale"
        elif leaf == "weight":
            leaf = "kernel"
            tensor = tensor.T if tensor.ndim == 2 else convert_conv_kernel(tensor)
        flat_variables[collection, *modules, leaf] = tensor
    return traverse_util.unflatten_dict(flat_variables)

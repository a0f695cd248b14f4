"""Helpers for the tests of layers, backbones and pretrained weights."""

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import torchvision_reference
from flax import traverse_util
from helpers import compute_relative_error

from ssl_da.models import pretrained
from ssl_da.models.backbones import get_backbone
from ssl_da.models.classifier import Classifier
from ssl_da.models.conversion import format_torch_name
from ssl_da.utils.trees import get_submodule_variables

PLATFORMS = ("cpu", "gpu")
TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-2}
COTANGENT_SEED = 9


def sample_normal(*shape, seed=0):
    """Returns float32 values that are exactly representable in bfloat16."""
    values = np.random.default_rng(seed).normal(size=shape)
    return jnp.asarray(values, jnp.bfloat16).astype(jnp.float32)


def compute_output_and_gradients(function, *inputs):
    @jax.jit
    def compute_vjp(*inputs):
        output, vjp = jax.vjp(function, *inputs)
        return output, vjp(sample_normal(*output.shape, seed=COTANGENT_SEED).astype(output.dtype))

    return jax.tree.leaves(compute_vjp(*inputs))


def assert_matches_reference(function, reference_function, inputs, dtype):
    """Compares outputs and gradients. `function` receives its first input in `dtype`."""
    actual_arrays = compute_output_and_gradients(function, inputs[0].astype(dtype), *inputs[1:])
    expected_arrays = compute_output_and_gradients(reference_function, *inputs)
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert actual.shape == expected.shape
        assert compute_relative_error(actual, expected) < TOLERANCES[dtype]


def get_backbone_shapes(backbone, **classifier_options):
    model = Classifier(backbone, 2, **classifier_options)
    images = torchvision_reference.create_backbone_images(backbone)
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    return get_submodule_variables(shapes, "backbone")


def write_torch_weights(backbone, path):
    """Writes the reference weights with PyTorch's names and axis order, and an unused "fc"."""
    tensors = {"fc.weight": np.zeros((3, 3), np.float32)}
    for variable_path, leaf in traverse_util.flatten_dict(get_backbone_shapes(backbone)).items():
        name = format_torch_name(variable_path)
        if backbone in torchvision_reference.CAFFE_IMAGE_SIZES:
            name = ("features." if name.startswith("conv") else "classifier.") + name
        shape = leaf.shape[::-1]  # The kernels are square.
        tensors[name] = torchvision_reference.create_weight(name, shape)
    safetensors.numpy.save_file(tensors, path)
    return str(path)


def load_weights(source, backbone, expected):
    variables = pretrained.read_weights(source, get_backbone(backbone))
    return pretrained.match_weights(variables, expected, source)

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from model_helpers import get_backbone_shapes, load_weights, write_torch_weights

from ssl_da import UserError
from ssl_da.models import pretrained
from ssl_da.models.backbones import Backbone
from ssl_da.models.network import Network


def test_unusable_weights_raise_user_error(tmp_path):
    shapes = get_backbone_shapes("resnet50")
    (tmp_path / "invalid.safetensors").write_text("invalid")
    expected_messages = {
        str(tmp_path / "missing.safetensors"): "do not exist",
        str(tmp_path / "invalid.safetensors"): "not a safetensors file",
        "nobody/no-such-model": "Could not download",
        write_torch_weights("resnet18", tmp_path / "18.safetensors"): "do not match the backbone",
        write_torch_weights("resnet101", tmp_path / "101.safetensors"): "do not match the backbone",
    }
    for source, message in expected_messages.items():
        with pytest.raises(UserError, match=message):
            load_weights(source, "resnet50", shapes)


def test_mismatched_fully_connected_layer_omits_all_of_them(caplog):
    def create_variables(fc7_width):
        widths = {"conv1": 2, "fc6": 3, "fc7": fc7_width}
        return {"params": {name: {"bias": np.ones(width)} for name, width in widths.items()}}

    variables = pretrained.match_weights(create_variables(4), create_variables(5), "source")
    assert list(variables["params"]) == ["conv1"]
    assert variables["params"]["conv1"]["bias"].dtype == np.float32
    assert "fc7.bias" in caplog.text


@pytest.mark.parametrize("module_name", ["block_0", "block.0"])
def test_default_converter_loads_custom_backbone(module_name, tmp_path):
    kernel = np.arange(24, dtype=np.float32).reshape(4, 3, 2, 1)
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    source = str(tmp_path / "weights.safetensors")
    safetensors.numpy.save_file({"features.block.0.weight": kernel, "positions": table}, source)
    expected = {
        "params": {module_name: {"kernel": kernel.transpose(2, 3, 1, 0)}, "positions": table}
    }
    variables = pretrained.read_weights(source, Backbone(Network, weights="none"))
    actual = pretrained.match_weights(variables, expected, source)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_read_weights_uses_backbone_converter(tmp_path):
    source = str(tmp_path / "weights.safetensors")
    safetensors.numpy.save_file({"table.weight": np.ones((2, 3))}, source)

    def convert_weights(tensors):
        return {"params": {"table": tensors["table.weight"]}}

    backbone = Backbone(Network, weights="none", convert_weights=convert_weights)
    assert pretrained.read_weights(source, backbone)["params"]["table"].shape == (2, 3)


def load_bias(values, dtype, directory):
    source = str(directory / "weights.safetensors")
    safetensors.numpy.save_file({"conv.bias": np.array(values, dtype)}, source)
    variables = pretrained.read_weights(source, Backbone(Network, weights="none"))
    expected = {"params": {"conv": {"bias": np.zeros(len(values))}}}
    return pretrained.match_weights(variables, expected, source)["params"]["conv"]["bias"]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float64])
def test_floating_point_weights_load_as_float32(dtype, tmp_path):
    bias = load_bias([-1.5, 0.15625, 96], dtype, tmp_path)
    np.testing.assert_array_equal(bias, np.float32([-1.5, 0.15625, 96]), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [(1, jnp.float8_e4m3fn, "float8"), (1, np.int8, "got int8"), (np.nan, np.float32, "NaN in")],
)
def test_quantized_or_nan_weights_are_rejected(value, dtype, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_bias([value], dtype, tmp_path)

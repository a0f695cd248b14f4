"""Loads backbone weights from safetensors files, on disk or on the Hugging Face hub."""

import logging
import re
import tempfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from ssl_da.errors import UserError, format_list
from ssl_da.models.backbones import Backbone
from ssl_da.models.conversion import Variables, format_torch_name
from ssl_da.runtime import environment
from ssl_da.utils.files import as_path, is_remote

logger = logging.getLogger(__name__)

_HUB_NAME_PATTERN = re.compile(r"[\w-]+/[\w.-]+")
_HUB_FILENAME = "model.safetensors"
_SUPPORTED_DTYPES = "bfloat16, float16, float32 or float64"
_USAGE_HINT = (
    "Set model.pretrained to a hub name, a .safetensors file or a workdir, "
    "or to 'none' for random initialization."
)


def locate_weights(name: str) -> Path:
    """Resolves weights to a local path, and downloads a hub model that is not cached.

    Args:
      name: A path, or a hub model as "owner/name".

    Returns:
      The path itself, or the hub model's cached safetensors file.

    Raises:
      UserError: If the path does not exist or the download fails.
    """
    path = as_path(name)
    if path.exists():
        return path
    if path.suffix == ".safetensors" or not _HUB_NAME_PATTERN.fullmatch(name):
        raise UserError(f"The weights '{name}' do not exist. {_USAGE_HINT}")
    import huggingface_hub

    # Check the cache first: published weights are immutable, and a host may have no network.
    cached_path = huggingface_hub.try_to_load_from_cache(name, _HUB_FILENAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        if environment.is_offline():
            raise UserError("SSL_DA_OFFLINE is set, which disables downloads.")
        return Path(huggingface_hub.hf_hub_download(name, _HUB_FILENAME))
    except Exception as error:  # The errors of the hub's HTTP client have no common base class.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Could not download the weights '{name}': {cause} {_USAGE_HINT}"
        ) from error


def _load_tensors(path: Path) -> dict[str, np.ndarray]:
    """Reads through a local file, because `safetensors.numpy.load` does not support bfloat16."""
    if not is_remote(path):
        return safetensors.numpy.load_file(path, backend="pread")
    with tempfile.TemporaryDirectory() as directory:
        local_path = Path(directory, _HUB_FILENAME)
        local_path.write_bytes(path.read_bytes())
        return _load_tensors(local_path)


def read_weights(source: str, backbone: Backbone) -> Variables:
    """Reads a safetensors file and converts it with `backbone.convert_weights`.

    Args:
      source: A path, or a hub model as "owner/name".
      backbone: The backbone that the weights are for.

    Returns:
      Nested Flax variables by collection, in the file's dtypes. `match_weights` validates them.

    Raises:
      UserError: If the file is missing, is not a safetensors file or has an unsupported dtype.
    """
    path = locate_weights(source)
    try:
        tensors = _load_tensors(path)
    except (AttributeError, TypeError) as error:  # NumPy lacks the dtype, such as float8.
        raise UserError(
            f"The weights '{source}' must be {_SUPPORTED_DTYPES}; got another dtype ({error}). "
            "Use the unquantized weights."
        ) from error
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"'{source}' is not a safetensors file ({error}). {_USAGE_HINT}") from error
    return backbone.convert_weights(tensors)


def _index_by_torch_name(variables: Variables) -> dict[str, Any]:
    """Flattens variables by PyTorch name, since "block.0" maps to more than one Flax path."""
    flat_variables = traverse_util.flatten_dict(variables)
    return {format_torch_name(path): leaf for path, leaf in flat_variables.items()}


def _is_fully_connected(name: str) -> bool:
    return name.startswith("fc")


def _convert_to_float32(tensor: np.ndarray, expected: Any, name: str, source: str) -> np.ndarray:
    if jnp.issubdtype(expected.dtype, jnp.floating) and not jnp.issubdtype(
        tensor.dtype, jnp.floating
    ):
        raise UserError(
            f"The weights '{source}' must be {_SUPPORTED_DTYPES}; got {tensor.dtype} for {name}. "
            "Use the unquantized weights."
        )
    tensor = np.ascontiguousarray(tensor, np.float32)
    if np.isnan(tensor).any():
        raise UserError(f"The weights '{source}' contain NaN in {name}. Use an intact copy.")
    return tensor


def match_weights(variables: Variables, expected: Variables, source: str) -> Variables:
    """Validates pretrained variables against a backbone's structure and shapes.

    The fully connected layers (top-level modules named "fc*") depend on the image size and the
    task. If one is missing or has another shape, all are omitted with a warning, so that a CFN's
    convolutions can initialize AlexNet. Unused fully connected layers are ignored.

    Args:
      variables: Backbone variables by collection, from `read_weights` or from a workdir.
      expected: The backbone's own variables. Leaves may be `jax.ShapeDtypeStruct`s.
      source: The origin of `variables`, for messages.

    Returns:
      Contiguous float32 arrays in the structure of `expected`, less any omitted layers.

    Raises:
      UserError: If any other variable is missing, unexpected, of another shape or quantized, or
        contains NaN.
    """
    tensors = _index_by_torch_name(variables)
    expected_tensors = _index_by_torch_name(expected)
    mismatched_names = [
        name
        for name, leaf in expected_tensors.items()
        if name not in tensors or np.shape(tensors[name]) != leaf.shape
    ]
    # A deeper network contains every name of a shallower one, so unexpected names are errors too.
    unexpected_names = [name for name in tensors if name not in expected_tensors]
    incompatible_names = sorted(
        name for name in mismatched_names + unexpected_names if not _is_fully_connected(name)
    )
    if incompatible_names:
        raise UserError(
            f"The weights '{source}' do not match the backbone; these tensors are missing, "
            f"unexpected or of another shape: {format_list(incompatible_names, 3)}. "
            "Check model.backbone and model.pretrained."
        )
    if mismatched_names:
        logger.warning(
            "The weights '%s' do not match %s; the fully connected layers are "
            "initialized randomly.",
            source,
            format_list(mismatched_names, 2),
        )
    matched_variables = {}
    for path, leaf in traverse_util.flatten_dict(expected).items():
        name = format_torch_name(path)
        if not (mismatched_names and _is_fully_connected(name)):
            matched_variables[path] = _convert_to_float32(tensors[name], leaf, name, source)
    return traverse_util.unflatten_dict(matched_variables)

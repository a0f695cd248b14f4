"""Access to config values by dotted key, such as "train.epochs"."""

import ast
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ssl_da.errors import UserError, create_unknown_name_error

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", tuple: "a list"}


def flatten_config(config: ConfigDict) -> dict[str, Any]:
    """Returns every leaf value of `config` by its dotted key."""
    # `flax.traverse_util.flatten_dict` would make `ssl-da configs` import JAX.
    values: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            values |= {f"{key}.{subkey}": leaf for subkey, leaf in flatten_config(value).items()}
        else:
            values[key] = value
    return values


def from_json(value: Any) -> Any:
    """Converts the mappings in a JSON `value` to `ConfigDict`s and its lists to tuples."""
    if isinstance(value, Mapping):
        return ConfigDict({key: from_json(child) for key, child in value.items()})
    if isinstance(value, list):
        return tuple(from_json(element) for element in value)
    return value


def _parse_value(text: str, value_type: type) -> Any:
    if value_type is bool:
        return {"true": True, "false": False}[text.lower()]
    if value_type is tuple:
        if text.startswith(("(", "[")):
            value = ast.literal_eval(text)
            return (value,) if isinstance(value, str) else tuple(value)
        return tuple(element.strip() for element in text.split(",") if element.strip())
    return value_type(text)


def set_key(config: ConfigDict, key: str, value: Any) -> None:
    """Sets an existing config key.

    Args:
      config: Modified in place.
      key: A dotted key.
      value: The new value. A string is parsed as the type of the key, a path is converted to a
        string, and a list to a tuple.

    Raises:
      UserError: If `key` does not exist, or `value` cannot be converted to its type.
    """
    known_keys = flatten_config(config)
    if key not in known_keys:
        raise create_unknown_name_error("config key", key, known_keys)
    parent_key, _, field_name = key.rpartition(".")
    parent = config[parent_key] if parent_key else config
    value_type = parent.get_type(field_name)
    try:
        if isinstance(value, str):
            value = _parse_value(value, value_type)
        elif value_type is str and hasattr(value, "__fspath__"):
            value = str(value)
        parent[field_name] = tuple(value) if isinstance(value, list) else value
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError):
        expected = _TYPE_DESCRIPTIONS.get(value_type, "a string")
        raise UserError(f"{key} must be {expected}; got {value!r}.") from None

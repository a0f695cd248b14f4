"""Loads built-in configs by name and user configs by path."""

import copy
import inspect
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ssl_da.config import keys
from ssl_da.config.schema import create_base_config
from ssl_da.errors import UserError, create_unknown_name_error


def get_builtin_configs() -> dict[str, Path]:
    """Returns the path of each built-in config file, by config name."""
    # `configs/` is inside the package when installed, and next to it in a source checkout.
    package_directory = Path(__file__).parents[1]
    config_directory = package_directory / "configs"
    if not config_directory.is_dir():
        config_directory = package_directory.parent / "configs"
    return {path.stem: path for path in sorted(config_directory.glob("[!_]*.py"))}


def list_configs() -> Iterator[tuple[str, str]]:
    """Yields the `NAME:VARIANT` spec and the description of every built-in variant."""
    for name in get_builtin_configs():
        namespace = load_config_namespace(name)
        summary = namespace["__doc__"].partition("\n")[0].rstrip(".")
        for variant, description in namespace["VARIANTS"].items():
            yield f"{name}:{variant}", f"{summary}: {description}"


def load_config_namespace(name: str) -> dict[str, Any]:
    """Executes a config file.

    Args:
      name: The name of a built-in config, or a path that ends in ".py".

    Returns:
      The global variables of the file.

    Raises:
      UserError: If the config does not exist.
    """
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise UserError(f"The config file '{name}' does not exist. Check its path.")
        return runpy.run_path(name)
    builtin_configs = get_builtin_configs()
    if name not in builtin_configs:
        raise create_unknown_name_error("config", name, builtin_configs)
    return runpy.run_path(str(builtin_configs[name]))


def list_builtin_variants(name: str) -> list[str]:
    """Returns the variants of the config `name`, or an empty list if it is not built in."""
    if name not in get_builtin_configs():
        return []
    return list(load_config_namespace(name)["VARIANTS"])


def fill_defaults(config: ConfigDict) -> ConfigDict:
    """Merges a possibly partial config into the base config.

    Args:
      config: Any subset of the schema's keys, and any loss entries. It is not modified.

    Returns:
      A new config with every key of the schema. It has no classification loss if
      `data.labelled` is false.

    Raises:
      UserError: If a key outside `loss` is unknown, or its value has the wrong type.
    """
    complete_config = create_base_config()
    for key, value in keys.flatten_config(config).items():
        if not key.startswith("loss."):
            keys.set_key(complete_config, key, value)
    if "loss" in config:
        complete_config.loss.update(keys.from_json(config.loss.to_dict()))
    if not complete_config.data.labelled:
        del complete_config.loss.classification
    return complete_config


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any] | None) -> ConfigDict:
    """Applies overrides to a copy of a config.

    Args:
      config: A complete or partial config. It is not modified.
      overrides: New values by dotted key. Strings are parsed as the type of their key.

    Returns:
      A complete config.

    Raises:
      UserError: If a key is unknown, or its value has the wrong type.
    """
    base_keys = keys.flatten_config(create_base_config()).keys()
    is_complete = base_keys <= keys.flatten_config(config).keys()
    # Unlike `fill_defaults`, a deep copy preserves `FieldReference` links between keys.
    config = copy.deepcopy(config) if is_complete else fill_defaults(config)
    for key, value in (overrides or {}).items():
        keys.set_key(config, key, value)
    return config


def split_spec(spec: str) -> tuple[str, str]:
    """Splits `spec` into the config name or path, and the variant ("" if there is none)."""
    name, separator, variant = spec.rpartition(":")
    if separator and not spec.endswith(".py"):
        return name, variant
    return spec, ""


def _resolve_variant(name: str, variant: str, namespace: Mapping[str, Any]) -> str:
    """Validates `variant`, or returns the default of `get_config` if `variant` is empty."""
    parameters = list(inspect.signature(namespace["get_config"]).parameters.values())
    if not parameters:
        if variant:
            raise UserError(f"The config '{name}' has no variants; got '{variant}'. Remove it.")
        return ""
    default_variant = parameters[0].default
    if not variant and default_variant is inspect.Parameter.empty:
        raise UserError(f"The config '{name}' requires a variant; got none. Pass {name}:VARIANT.")
    if not variant and isinstance(default_variant, str):
        variant = default_variant
    if variant and "VARIANTS" in namespace and variant not in namespace["VARIANTS"]:
        raise create_unknown_name_error(f"variant of {name}", variant, namespace["VARIANTS"])
    return variant


def load_config(spec: str = "default", overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a built-in config or a config file.

    Args:
      spec: `NAME[:VARIANT]` for a built-in config, or `FILE.py[:VARIANT]` for a file that defines
        `get_config()` or `get_config(variant)`.
      overrides: New values by dotted key, such as `{"train.epochs": 5}`. Strings are parsed as the
        type of their key.

    Returns:
      A complete config, whose `name` is `NAME[:VARIANT]`.

    Raises:
      UserError: If the config, the variant or a key is unknown, or a value has the wrong type.
    """
    name, variant = split_spec(str(spec))
    namespace = load_config_namespace(name)
    if "get_config" not in namespace:
        raise UserError(f"The config file '{name}' must define a get_config function.")
    variant = _resolve_variant(name, variant, namespace)
    get_config = namespace["get_config"]
    config = get_config(variant) if variant else get_config()
    config_name = f"{Path(name).stem}:{variant}".rstrip(":")
    return apply_overrides(config, {"name": config_name, **(overrides or {})})

"""Helpers for pytrees and Flax variable dictionaries."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

type Variables = dict[str, Any]
"""Flax variables: a nested dictionary whose first level is the collection name."""


def get_submodule_variables(variables: Mapping[str, Any], name: str) -> Variables:
    """Selects the variables of one child module.

    Args:
      variables: The variables of the parent module.
      name: The name of the child module.

    Returns:
      The child's variables, for each collection in which it has any.
    """
    return {collection: tree[name] for collection, tree in variables.items() if name in tree}


def create_host_zeros(shapes: Any) -> Any:
    """Creates NumPy zeros with the structure, shapes and dtypes of the pytree `shapes`."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

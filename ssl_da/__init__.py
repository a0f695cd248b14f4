"""Self-supervised domain adaptation and domain generalization for image classifiers."""

import importlib
from typing import TYPE_CHECKING, Any

from ssl_da.errors import UserError
from ssl_da.version import __version__ as __version__

if TYPE_CHECKING:
    from ssl_da import losses, transforms
    from ssl_da.api import fit, load, train_and_evaluate
    from ssl_da.config.loading import load_config
    from ssl_da.inference.model import Model
    from ssl_da.objectives.term import Term

__all__ = [
    "Model",
    "Term",
    "UserError",
    "fit",
    "load",
    "load_config",
    "losses",
    "train_and_evaluate",
    "transforms",
]

# The defining module of each name that is imported lazily, so that the CLI starts without JAX.
_LAZY_IMPORTS = {
    "Model": "inference.model",
    "Term": "objectives.term",
    "fit": "api",
    "load": "api",
    "load_config": "config.loading",
    "train_and_evaluate": "api",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_IMPORTS:
        return getattr(importlib.import_module(f"ssl_da.{_LAZY_IMPORTS[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"ssl_da.{name}")
    raise AttributeError(f"module 'ssl_da' has no attribute {name!r}")

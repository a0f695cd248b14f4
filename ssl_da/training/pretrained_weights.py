"""Loads the weights that a run starts from, as named by `model.pretrained`."""

import dataclasses

import jax
import numpy as np

from ssl_da.errors import UserError
from ssl_da.models.backbones import get_backbone
from ssl_da.models.classifier import BACKBONE_SCOPE, STANDARDIZATION_COLLECTION
from ssl_da.models.heads import HEAD_SCOPE
from ssl_da.models.pretrained import match_weights, read_weights
from ssl_da.storage.weights import load_classifier_variables
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import as_path
from ssl_da.utils.trees import Variables, get_submodule_variables


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedWeights:
    """The origin of a run's initial weights.

    Attributes:
      source: A hub name, a safetensors file, a workdir, or "none".
      backbone: The name of the backbone that the weights are for.
      includes_head: Whether the head and the feature standardization are loaded too, from a
        workdir. This is the case for runs without sources.
    """

    source: str
    backbone: str
    includes_head: bool = False

    def load_variables(self, expected: Variables) -> Variables:
        """Loads the parts of a classifier that the source provides.

        Args:
          expected: The classifier variables to fill, as arrays or shapes.

        Returns:
          A subset of `expected`'s structure, with NumPy values.

        Raises:
          UserError: If the weights are unavailable or have other shapes.
        """
        expected_backbone = get_submodule_variables(expected, BACKBONE_SCOPE)
        if self.source == "none" or not (expected_backbone or self.includes_head):
            return {}
        if as_path(self.source).is_dir():
            stored = load_classifier_variables(Workdir(self.source))
            backbone = get_submodule_variables(stored, BACKBONE_SCOPE)
        else:
            stored = {}
            backbone = read_weights(self.source, get_backbone(self.backbone))

        submodules = {}
        if expected_backbone:
            submodules[BACKBONE_SCOPE] = match_weights(backbone, expected_backbone, self.source)
        expected_head = get_submodule_variables(expected, HEAD_SCOPE)
        if self.includes_head and expected_head:
            submodules[HEAD_SCOPE] = get_submodule_variables(stored, HEAD_SCOPE)
            self._check_head_shapes(submodules[HEAD_SCOPE], expected_head)

        variables: Variables = {}
        for scope, submodule_variables in submodules.items():
            for collection, tree in submodule_variables.items():
                variables.setdefault(collection, {})[scope] = tree
        if self.includes_head and STANDARDIZATION_COLLECTION in expected:
            variables[STANDARDIZATION_COLLECTION] = stored[STANDARDIZATION_COLLECTION]
        return variables

    def _check_head_shapes(self, head: Variables, expected_head: Variables) -> None:
        shapes, expected_shapes = jax.tree.map(np.shape, (head, expected_head))
        if shapes != expected_shapes:
            raise UserError(
                f"The head of model.pretrained='{self.source}' must have the shapes "
                f"{expected_shapes}; got {shapes}."
            )

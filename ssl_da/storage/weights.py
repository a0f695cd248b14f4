"""Loads a workdir's classifier. A frozen backbone is stored once, outside the checkpoints."""

import numpy as np
import safetensors.numpy
from flax import traverse_util

from ssl_da.errors import UserError
from ssl_da.objectives.method import CLASSIFIER_SCOPE
from ssl_da.storage.checkpoints import Checkpoints
from ssl_da.storage.checksums import compute_checksum, verify_checksum
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import write_atomically
from ssl_da.utils.trees import Variables, get_submodule_variables

AVERAGED_COLLECTION = "averaged"
"""The collection with the running average of the classifier's variables, if a run keeps one."""

# A tensor, because safetensors reads header metadata only from local files.
_CHECKSUM_TENSOR = "checksum"


def write_frozen_variables(workdir: Workdir, variables: Variables) -> None:
    """Writes the classifier's untrained `variables` to the frozen.safetensors of `workdir`."""
    tensors = traverse_util.flatten_dict(variables, sep="/")
    # safetensors writes the memory of a transposed view in its original order.
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    tensors[_CHECKSUM_TENSOR] = np.array(compute_checksum(tensors), np.uint32)
    with write_atomically(workdir.frozen_file) as temporary_path:
        # `save_file` would ignore the umask and make the file private.
        temporary_path.write_bytes(safetensors.numpy.save(tensors))


def read_frozen_variables(workdir: Workdir) -> Variables:
    """Returns what `write_frozen_variables` wrote; raises `UserError` if it is corrupt."""
    try:
        tensors = safetensors.numpy.load(workdir.frozen_file.read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(
            f"Cannot read '{workdir.frozen_file}': {error}. A copy of a workdir must include "
            "frozen.safetensors."
        ) from error
    checksum = tensors.pop(_CHECKSUM_TENSOR, np.array(None)).tolist()
    required = workdir.load_metadata().requires_checksums
    verify_checksum(tensors, checksum, workdir.frozen_file, required=required)
    return traverse_util.unflatten_dict(tensors, sep="/")


def get_evaluation_variables(method_variables: Variables) -> Variables:
    """Returns the classifier's variables within a method's: the averaged ones, if there are any."""
    if AVERAGED_COLLECTION in method_variables:
        return method_variables[AVERAGED_COLLECTION]
    return get_submodule_variables(method_variables, CLASSIFIER_SCOPE)


def find_checkpoint_step(workdir: Workdir, *, last: bool = False) -> int:
    """Returns the step of the selected checkpoint of `workdir`, or with `last` of the latest."""
    with Checkpoints.from_workdir(workdir) as checkpoints:
        selected_step = checkpoints.get_selected_step()
        return checkpoints.get_latest_step() if last else selected_step


def load_classifier_variables(workdir: Workdir, step: int | None = None) -> Variables:
    """Loads everything that the classifier needs for inference.

    Args:
      workdir: The workdir of a run.
      step: The step of the checkpoint. The default is the selected one.

    Returns:
      The classifier's variables, as NumPy arrays.

    Raises:
      UserError: If there is no readable checkpoint, or the weights fail their checksum.
    """
    is_frozen = workdir.load_metadata().config.model.frozen
    with Checkpoints.from_workdir(workdir) as checkpoints:
        step = step or checkpoints.get_selected_step()
        variables = get_evaluation_variables(checkpoints.restore_variables(step))
    if is_frozen:
        for collection, tree in read_frozen_variables(workdir).items():
            variables[collection] = variables.get(collection, {}) | tree
    return variables

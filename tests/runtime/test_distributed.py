"""Tests of cluster detection. JAX's own Slurm detection runs, with a mock service and client."""

import os
from unittest import mock

import pytest
from jax._src import clusters
from jax._src import distributed as jax_distributed

from ssl_da import UserError
from ssl_da.runtime import distributed

SLURM_ENVIRONMENT = {
    "SLURM_JOB_ID": "1",
    "SLURM_STEP_NODELIST": "127.0.0.1",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "0",
}


def detect_visible_gpus(environment):
    """Returns the GPUs that JAX restricts the process to, or "all"."""
    with (
        mock.patch.dict(os.environ, environment | {"SSL_DA_DETECT_CLUSTER": "1"}, clear=True),
        # Other detectors query a metadata server.
        mock.patch.object(clusters.ClusterEnv, "_cluster_types", [clusters.SlurmCluster]),
        mock.patch.object(jax_distributed, "_jax"),
        mock.patch("jax.distributed.initialize", jax_distributed.State().initialize),
        mock.patch.object(jax_distributed.config, "update") as update_config,
        mock.patch("jax.config.update"),
    ):
        distributed.initialize.__wrapped__()
    options = dict(call.args for call in update_config.call_args_list)
    return options.get("jax_cuda_visible_devices", "all")


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "all"),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, "all"),
        ({"JAX_LOCAL_DEVICE_IDS": "2,3"}, "2,3"),
        ({"SLURM_NTASKS": "4", "SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0,1"}, "1"),
        ({"SLURM_NTASKS": "4", "SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0"}, "all"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, "0"),
    ],
)
def test_process_uses_all_gpus_unless_it_shares_them(environment, expected):
    assert detect_visible_gpus(SLURM_ENVIRONMENT | environment) == expected


def test_detection_outside_cluster_raises_user_error():
    with pytest.raises(UserError, match="no valid cluster"):
        detect_visible_gpus({})

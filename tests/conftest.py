"""Environment variables and fixtures that all tests share."""

import os
import tempfile
from pathlib import Path

import pytest

# Tests use neither the network nor the user's caches. Workers and subprocesses inherit these.
os.environ["HF_HUB_OFFLINE"] = os.environ["SSL_DA_OFFLINE"] = "1"
os.environ["NO_GCE_CHECK"] = os.environ["GCSFS_NO_TELEMETRY"] = "true"
if "SSL_DA_TEST_CACHE" not in os.environ:
    _cache_directory = tempfile.TemporaryDirectory()
    os.environ["SSL_DA_TEST_CACHE"] = _cache_directory.name
os.environ["SSL_DA_CACHE"] = os.environ["SSL_DA_TEST_CACHE"]
# Compilation dominates the time of short runs. The `xla_optimizations` fixture overrides this.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

import jax
from helpers import make_frozen_train_args, make_train_args, write_domain

from ssl_da import cli
from ssl_da.runtime import environment

environment.configure_jax()

# Each compiled kernel adds memory mappings, and Linux limits a process to 65,530 of them.
_MAX_MEMORY_MAPPINGS = 30_000


@pytest.fixture(scope="module", autouse=True)
def memory_mapping_limit():
    """Clears JAX's compilation caches if the process exceeds `_MAX_MEMORY_MAPPINGS`."""
    maps_file = Path("/proc/self/maps")
    if maps_file.exists() and maps_file.read_bytes().count(b"\n") > _MAX_MEMORY_MAPPINGS:
        jax.clear_caches()


@pytest.fixture(scope="module")
def xla_optimizations():
    """Enables XLA's optimizations for the rest of the test module."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
    # Optimized kernels round differently, and other tests assert bitwise equality.
    jax.clear_caches()


@pytest.fixture(scope="session")
def domain_root(tmp_path_factory):
    """A directory with the domains `source` (36 images) and `target` (21 images)."""
    root = tmp_path_factory.mktemp("domains")
    write_domain(root / "source", seed=0)
    write_domain(root / "target", seed=1, images_per_class=7)
    return root


@pytest.fixture(scope="session")
def trained_workdir(domain_root):
    """The workdir of a finished 12-step run of `default:rotation`."""
    workdir = domain_root / "run"
    assert cli.main(make_train_args(workdir, domain_root / "source", domain_root / "target")) == 0
    return workdir


@pytest.fixture(scope="session")
def frozen_workdir(domain_root, trained_workdir, tmp_path_factory):
    """The workdir of a finished 40-step run of `default` on `trained_workdir`'s frozen backbone."""
    workdir = tmp_path_factory.mktemp("frozen") / "run"
    args = make_frozen_train_args(
        workdir, domain_root / "source", domain_root / "target", trained_workdir
    )
    assert cli.main(args) == 0
    return workdir

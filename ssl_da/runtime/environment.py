"""Process-wide setup of JAX and TensorFlow, and flags from environment variables."""

import contextlib
import functools
import importlib.util
import os
from typing import Any

import jax

from ssl_da.utils.cache import get_cache_directory

_MAX_COMPILATION_CACHE_BYTES = 2 << 30
_MIN_CACHED_COMPILE_SECONDS = 0.1


@functools.cache
def configure_jax() -> None:
    """Enables synchronous CPU dispatch and the compilation cache. Call it before using JAX."""
    # Scratch memory then comes from the calling thread's heap, where `allocator` can retain it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    cache_directory = get_cache_directory("compiled")
    if cache_directory:
        jax.config.update("jax_compilation_cache_dir", str(cache_directory))
        jax.config.update("jax_compilation_cache_max_size", _MAX_COMPILATION_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_CACHED_COMPILE_SECONDS)


def is_flag_set(name: str) -> bool:
    """Returns whether the environment variable `name` has a value other than "" and "0"."""
    return os.environ.get(name, "") not in ("", "0")


def is_offline() -> bool:
    """Returns whether SSL_DA_OFFLINE disables downloads."""
    return is_flag_set("SSL_DA_OFFLINE")


def has_tensorflow() -> bool:
    """Returns whether TensorFlow is installed. The speed benchmarks also run without it."""
    return importlib.util.find_spec("tensorflow") is not None


@functools.cache
def import_tensorflow() -> Any:
    """Imports and returns TensorFlow, with its logging suppressed and accelerators hidden.

    JAX needs the accelerators' memory, and TensorFlow only performs I/O.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # The oneDNN notice ignores the log level.
    import tensorflow as tf

    # This raises if the calling program has already initialized TensorFlow.
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))
    return tf

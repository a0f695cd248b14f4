"""Selects between the CPU and the accelerator code paths. No other module queries the backend."""

import contextlib

import jax
from numpy._core._multiarray_umath import __cpu_features__

_FIRST_BFLOAT16_COMPUTE_CAPABILITY = 8  # NVIDIA Ampere.
# A user context is part of JAX's tracing cache key, so each platform gets its own trace.
_platform_override = jax.make_user_context(None)


def get_platform() -> str:
    """Returns the platform whose code path runs: "cpu", "gpu" or "tpu"."""
    return _platform_override.value or jax.default_backend()


def is_cpu() -> bool:
    """Returns whether the CPU code path is selected."""
    return get_platform() == "cpu"


def override_platform(name: str) -> contextlib.AbstractContextManager[None]:
    """Selects the code path of another platform, without changing the devices that run it.

    Exports use it to trace portable operations, and tests to run the accelerator path on a CPU.

    Args:
      name: "cpu", "gpu" or "tpu".

    Returns:
      A context manager that applies the override to the current thread.
    """
    return _platform_override(name)


def get_fastest_dtype() -> str:
    """Returns "bfloat16" if the device has native instructions for it, else "float32"."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        is_native = __cpu_features__.get("AVX512BF16", False)
    else:
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        is_native = not major.isdigit() or int(major) >= _FIRST_BFLOAT16_COMPUTE_CAPABILITY
    return "bfloat16" if is_native else "float32"

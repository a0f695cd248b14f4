"""Tests the program that `write_saved_model` serializes."""

import jax.numpy as jnp
import numpy as np

from ssl_da.inference import saved_model
from ssl_da.runtime.fusion import call_unfused
from ssl_da.runtime.platform import override_platform


def compute_outputs(kernel, images):
    features = call_unfused(lambda pixels: jnp.mean(pixels / 255, axis=(1, 2)), images)
    return features, features @ kernel


def export_graph(output_directory):
    """Exports `compute_outputs` and returns the serialized graph, which embeds the op names."""
    with override_platform("cpu"):
        saved_model.write_saved_model(
            compute_outputs,
            np.ones((3, 2), np.float32),
            output_directory,
            classes=["cat", "dog"],
            stored_size=4,
            temperature=1.0,
        )
    return (output_directory / "saved_model.pb").read_bytes()


def test_export_omits_cpu_only_conditional(tmp_path, monkeypatch):
    # The barrier is the conditional's predicate. The `case` op would not identify it, because
    # multi-platform lowering also emits that.
    assert b"optimization_barrier" not in export_graph(tmp_path / "portable")

    # Positive control: the barrier is present if the export traces the CPU code path.
    monkeypatch.setattr(saved_model, "override_platform", lambda _: override_platform("cpu"))
    assert b"optimization_barrier" in export_graph(tmp_path / "cpu")

"""Measures ssl-da for each comparison with a baseline. TensorFlow is not required."""

import math
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.workload import Workload
from ssl_da.data.inputs import Inputs
from ssl_da.data.sampler import count_steps_per_epoch
from ssl_da.runtime import allocator, environment, parallel
from ssl_da.runtime.platform import get_fastest_dtype
from ssl_da.training.data import DataRequest
from ssl_da.training.plan import create_plan
from ssl_da.training.run import create_input_pipeline, run_training
from ssl_da.training.train_state import TrainState, create_initial_state, create_zero_state
from ssl_da.training.train_step import compile_train_step

environment.configure_jax()


def measure_training_rate(workload: Workload) -> float:
    """Returns the `images_per_second` of a complete run of `workload`."""
    sources, target = workload.open_domains()
    image_count = sum(len(source.items) for source in sources)
    steps_per_epoch = count_steps_per_epoch(image_count, workload.batch_size)
    config = workload.create_config(
        {"train.epochs": math.ceil(workload.step_count / steps_per_epoch)}
    )
    with tempfile.TemporaryDirectory() as workdir:
        results = run_training(config, workdir, Inputs(sources, target), write_events=False)
    return results["images_per_second"]


def _create_fixed_batch_step(
    workload: Workload, config: ConfigDict
) -> tuple[TrainState, Callable[[TrainState], Any]]:
    """Returns the replicated initial state, and a train step that always uses the first batch."""
    plan = create_plan(config, Inputs(*workload.open_domains()), None)
    zero_state = create_zero_state(plan.method, plan.optimizer, plan.hyperparameters)
    state = create_initial_state(zero_state, plan.method, plan.hyperparameters, plan.pretrained)
    request = DataRequest(
        config=plan.config, task=plan.task, pretrained=plan.pretrained, is_adapting=plan.is_adapting
    )
    pipeline = create_input_pipeline(plan, plan.encoder.load_data(request))
    batches = next(pipeline.iterate_batches(0, 1))
    train_step = compile_train_step(plan.method, plan.optimizer)
    hyperparameters = parallel.replicate(plan.hyperparameters)
    return parallel.replicate(state), lambda state: train_step(state, batches, hyperparameters)


def measure_step_rate(workload: Workload) -> float:
    """Returns the images per second of the train step, with augmentation, on one resident batch."""
    state, train_step = _create_fixed_batch_step(workload, workload.create_config())
    with allocator.retain_scratch_memory():
        for step_count in (workload.WARM_UP_STEPS + 1, workload.step_count):
            start_time = time.perf_counter()
            for _ in range(step_count):
                state, _ = train_step(state)
            jax.block_until_ready(state)
        return workload.step_count * workload.images_per_step / (time.perf_counter() - start_time)


def compare_step_precisions(workload: Workload, weights: str) -> dict[str, float]:
    """Runs one step in bfloat16 and in float32, from the same weights and batch.

    Args:
      workload: The model and the data.
      weights: The value of `model.pretrained`.

    Returns:
      The loss by dtype name, and the `gradient_cosine` between the two gradients.
    """
    losses, unit_gradients = {}, {}
    for dtype in ("bfloat16", "float32"):
        overrides = {"train.dtype": dtype, "model.pretrained": weights, "train.weight_decay": 0.0}
        state, train_step = _create_fixed_batch_step(workload, workload.create_config(overrides))
        state, loss = parallel.unreplicate(train_step(state))
        # After one step, the momentum equals the gradient.
        momentum_leaves = jax.tree.leaves(state.optimizer_state)
        gradient = np.concatenate([leaf.ravel() for leaf in momentum_leaves], dtype=float)
        losses[dtype] = float(loss)
        unit_gradients[dtype] = gradient / np.linalg.norm(gradient)
    cosine = float(unit_gradients["bfloat16"] @ unit_gradients["float32"])
    return {**losses, "gradient_cosine": cosine}


def describe_hardware() -> dict[str, str]:
    """Returns JAX's `platform`, and a `description` of the CPU and the devices."""
    cpuinfo_path, device = Path("/proc/cpuinfo"), jax.devices()[0]
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    name_match = re.search(r"model name\s*: (.*)", cpuinfo)
    cpu_name = name_match[1] if name_match else platform.machine()
    description = (
        f"{os.cpu_count()} cores of {cpu_name}; "
        f"{jax.device_count()} x {device.device_kind} in {get_fastest_dtype()}; "
        f"JAX {jax.__version__}"
    )
    return {"platform": device.platform, "description": description}

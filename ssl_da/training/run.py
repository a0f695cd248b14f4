"""Executes one run, from a config to results.json."""

import logging
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from ssl_da.data.input_pipeline import InputPipeline
from ssl_da.data.inputs import Inputs
from ssl_da.data.store import DecodedDomains
from ssl_da.errors import UserError, format_list
from ssl_da.runtime import allocator, distributed, environment, parallel
from ssl_da.runtime.platform import get_platform
from ssl_da.storage.metadata import RunMetadata
from ssl_da.storage.run_store import RunStore
from ssl_da.storage.workdir import Workdir
from ssl_da.training.data import DataRequest, TrainingData
from ssl_da.training.evaluator import Evaluator
from ssl_da.training.loop import TrainingLoop
from ssl_da.training.plan import Plan, create_plan, find_metadata_on_primary
from ssl_da.training.results import compute_results
from ssl_da.training.train_state import (
    TrainState,
    create_initial_state,
    create_zero_state,
    restore_state,
)
from ssl_da.training.train_step import compile_train_step

logger = logging.getLogger(__name__)

_MAX_LOGGED_NAMES = 20


def _log_plan(plan: Plan) -> None:
    config, task = plan.config, plan.task
    image_counts = [f"{len(task.streams[name])} {name}" for name in plan.method.stream_names]
    logger.info(
        f"{len(task.classes)} classes; {', '.join(image_counts)} and {len(task.validation)} "
        f"validation images. {plan.schedule.total_steps} steps of "
        f"{plan.encoder.describe_model(config.model.backbone)} at {config.data.image_size} px in "
        f"{config.train.dtype}, on {jax.device_count()} {get_platform().upper()} device(s)."
    )
    logger.info("Losses: %s.", format_list(sorted(config.loss), _MAX_LOGGED_NAMES))
    settings = [
        f"{key}={config[key]}" for key in plan.metadata.auto_keys if key.startswith("train.")
    ]
    if settings:
        logger.info("Automatic settings: %s.", format_list(settings, _MAX_LOGGED_NAMES))


def _check_hosts_agree(metadata: RunMetadata) -> None:
    primary, *others = map(RunMetadata.from_json, distributed.all_gather_values(metadata.to_json()))
    for host_index, other in enumerate(others, 1):
        differences = primary.describe_differences(other)
        if differences:
            raise UserError(
                f"Hosts 0 and {host_index} were given different runs; they differ in "
                f"{format_list(differences, 4)}."
            )


def create_input_pipeline(plan: Plan, data: TrainingData) -> InputPipeline:
    """Returns the pipeline that reads the streams of `plan` from the stores of `data`."""
    return InputPipeline(
        plan.task,
        data.stores,
        stream_names=plan.method.stream_names,
        batch_size=plan.config.train.batch_size,
        seed=plan.config.seed,
        per_domain=plan.config.data.per_domain,
    )


def _train_from_state(
    plan: Plan, state: TrainState, data: TrainingData, evaluator: Evaluator, run_store: RunStore
) -> None:
    train_step = compile_train_step(plan.method, plan.optimizer)
    hyperparameters = parallel.replicate(plan.hyperparameters)
    loop = TrainingLoop(
        train_step=lambda state, batches: train_step(state, batches, hyperparameters),
        schedule=plan.schedule,
        images_per_step=plan.images_per_step,
        compute_validation_metrics=evaluator.compute_validation_metrics,
        compute_interrupt_metrics=evaluator.compute_interrupt_metrics,
        refresh_term_states=evaluator.refresh_term_states,
        selection_rule=plan.config.train.select,
        run_store=run_store,
    )
    pipeline = create_input_pipeline(plan, data)
    loop.run(state, pipeline.iterate_batches(int(state.step), plan.schedule.total_steps))


def _execute_plan(
    plan: Plan,
    workdir: Workdir,
    *,
    is_resuming: bool,
    write_events: bool,
    decoded_domains: DecodedDomains,
) -> dict[str, Any]:
    # Load the weights and the images first, so that an error in either leaves no workdir.
    zero_state = create_zero_state(plan.method, plan.optimizer, plan.hyperparameters)
    state = None
    if not is_resuming:
        state = create_initial_state(zero_state, plan.method, plan.hyperparameters, plan.pretrained)
    request = DataRequest(
        config=plan.config,
        task=plan.task,
        pretrained=plan.pretrained,
        is_adapting=plan.is_adapting,
        resumed_workdir=workdir if is_resuming else None,
        decoded_domains=decoded_domains,
    )
    data = plan.encoder.load_data(request)

    with RunStore(workdir) as run_store, allocator.retain_scratch_memory():
        resumed_step = run_store.acquire(
            plan.metadata,
            write_events=write_events and environment.has_tensorflow(),
            frozen_variables=data.frozen_variables,
        )
        if resumed_step:
            logger.info("Resuming from step %d.", resumed_step)
            state = restore_state(zero_state, run_store, resumed_step)
        elif state is None:
            state = create_initial_state(
                zero_state, plan.method, plan.hyperparameters, plan.pretrained
            )
        evaluator = Evaluator(plan, data)
        _train_from_state(plan, state, data, evaluator, run_store)
        results, diagnostics = compute_results(evaluator, plan, run_store, zero_state.variables)
        results = {"num_devices": jax.device_count(), "resumed_from_step": resumed_step, **results}
        run_store.write_results(results, diagnostics)
    return results


def run_training(
    config: ConfigDict,
    workdir_path: str | Path,
    inputs: Inputs | None = None,
    *,
    write_events: bool = True,
    decoded_domains: DecodedDomains | None = None,
) -> dict[str, Any]:
    """Starts, resumes or extends a run. A finished run is not repeated.

    Args:
      config: The config. It is not modified.
      workdir_path: The directory of the run.
      inputs: The data, or None for the data that the config names.
      write_events: Whether to write TensorBoard events.
      decoded_domains: Domains that an earlier run decoded. Updated to hold this run's domains.

    Returns:
      The contents of results.json.

    Raises:
      UserError: If the config, the data or the workdir is invalid.
    """
    environment.configure_jax()
    distributed.initialize()
    with distributed.propagate_errors():
        workdir = Workdir(workdir_path)
        previous = find_metadata_on_primary(workdir)
        plan = create_plan(config, inputs, previous)
        _check_hosts_agree(plan.metadata)
        results = distributed.run_on_primary(lambda: workdir.find_matching_results(plan.metadata))
        if results:
            logger.info("This run has already finished.")
            return results
        _log_plan(plan)
        return _execute_plan(
            plan,
            workdir,
            is_resuming=previous is not None,
            write_events=write_events,
            decoded_domains={} if decoded_domains is None else decoded_domains,
        )

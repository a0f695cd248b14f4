"""Runs each measurement in a new process, and appends its result to a file when it finishes."""

import argparse
import dataclasses
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

from benchmarks.workload import Workload

_MAX_STDERR_CHARACTERS = 4000
_POLL_INTERVAL_SECONDS = 0.05

# These references keep the extracted archives on disk until the process exits.
_temporary_directories: list[tempfile.TemporaryDirectory[str]] = []

type TrialResult = dict[str, Any]
"""One record of results.jsonl. `TrialRunner.run_python` lists the keys."""


class TrialError(SystemExit):
    """A trial's process failed. If uncaught, this prints the message without a traceback."""


class TrialRunner:
    """Runs named trials, and reuses the results that results.jsonl already contains.

    Attributes:
      output_directory: Directory of results.jsonl. It is created if it does not exist.
    """

    def __init__(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self.output_directory = output_directory
        self._results_path = output_directory / "results.jsonl"
        lines = self._results_path.read_text().splitlines() if self._results_path.exists() else []
        self._results = {result["name"]: result for result in map(json.loads, lines)}

    def run_python(self, name: str, arguments: list[str]) -> TrialResult:
        """Runs a Python process, unless a result with this name is stored.

        Args:
          name: Unique name of the trial, used as the cache key.
          arguments: Command-line arguments of the interpreter.

        Returns:
          A dict with `name`, `seconds` (wall time), `peak_gb` (peak resident memory of the main
          process) and `line` (the last line of stdout).

        Raises:
          TrialError: If the process fails.
        """
        if name not in self._results:
            print(f"Measuring {name}", file=sys.stderr)
            result = _measure_process(name, arguments)
            self._results[name] = result
            with self._results_path.open("a") as file:
                file.write(json.dumps(result) + "\n")
        return self._results[name]

    def run_cli(self, name: str, cli_arguments: list[str]) -> TrialResult:
        """Calls `run_python` for an ssl-da subcommand and its arguments."""
        return self.run_python(name, ["-m", "ssl_da", *cli_arguments])

    def call_function(self, name: str, function_path: str, **kwargs: Any) -> TrialResult:
        """Calls a function in a new process, unless a result with this name is stored.

        Args:
          name: Unique name of the trial, used as the cache key.
          function_path: `MODULE:FUNCTION`, relative to the package `benchmarks`.
          **kwargs: JSON-serializable arguments of the function. `workload` may be a `Workload`.

        Returns:
          The result of `run_python`, with the function's return value as `value`. On an
          accelerator, `peak_gb` is the peak device memory.

        Raises:
          TrialError: If the process fails.
        """
        result = self.run_python(name, _build_call_arguments(function_path, kwargs))
        return result | json.loads(result["line"])

    def detect_gpu(self) -> bool:
        """Prints a description of the hardware.

        Returns:
          Whether JAX uses an accelerator.

        Raises:
          SystemExit: If the stored results were measured on different hardware.
        """
        function_path = "ssl_da_measurements:describe_hardware"
        command = [sys.executable, *_build_call_arguments(function_path, {})]
        process = subprocess.run(command, check=True, stdout=subprocess.PIPE)
        current_hardware = json.loads(process.stdout)["value"]
        stored_hardware = self.call_function("hardware", function_path)["value"]
        if current_hardware != stored_hardware:
            sys.exit(
                f"{self.output_directory} contains results for {stored_hardware['description']!r}, "
                f"but this machine is {current_hardware['description']!r}. Use another --output."
            )
        print(current_hardware["description"], flush=True)
        return current_hardware["platform"] != "cpu"


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Creates an argument parser that has the required flags `--pacs` and `--output`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--pacs", type=Path, required=True, help="PACS directory or zip file")
    parser.add_argument("--output", type=Path, required=True, help="directory for the results")
    return parser


def resolve_data_root(path: Path) -> str:
    """Returns the absolute path of a dataset directory.

    Args:
      path: A directory, or a zip file. A zip file is extracted into a temporary directory that
        exists until this process exits.
    """
    if path.is_dir():
        return str(path.absolute())
    directory = tempfile.TemporaryDirectory()
    _temporary_directories.append(directory)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(directory.name)
    return directory.name


def format_override_flags(overrides: dict[str, Any]) -> list[str]:
    """Formats config overrides as `--config.KEY=VALUE` flags."""
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def wait_for_first_step(process: subprocess.Popen[bytes], workdir: Path) -> None:
    """Blocks until a training run has logged its first metrics.

    Args:
      process: An `ssl-da train` process with `train.log_every=1`.
      workdir: The workdir of that run.

    Raises:
      TrialError: If the process exits first.
    """
    metrics_path = workdir / "metrics.jsonl"
    while not metrics_path.exists() or metrics_path.stat().st_size == 0:
        if process.poll() is not None:
            raise TrialError(
                f"`ssl-da train` exited with status {process.returncode} before its first step."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Prints a Markdown table followed by a blank line.

    Args:
      header: Column titles.
      rows: Formatted cells, `len(header)` per row.
    """
    separator = ["---"] * len(header)
    for row in (header, separator, *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def _measure_process(name: str, arguments: list[str]) -> TrialResult:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=stdout, stderr=stderr)
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        if wait_status != 0:
            stderr.seek(0)
            stderr_tail = stderr.read()[-_MAX_STDERR_CHARACTERS:]
            raise TrialError(
                f"{stderr_tail}\nTrial {name!r} failed with wait status {wait_status}."
            )
        stdout.seek(0)
        return {
            "name": name,
            "seconds": seconds,
            "peak_gb": usage.ru_maxrss * 1024 / 1e9,  # Linux reports ru_maxrss in KiB.
            "line": stdout.readlines()[-1],
        }


def _build_call_arguments(function_path: str, kwargs: dict[str, Any]) -> list[str]:
    """Returns the interpreter arguments that make `main` call the function."""
    kwargs_json = json.dumps(kwargs, default=dataclasses.asdict)
    return ["-m", "benchmarks.trials", function_path, kwargs_json]


def _get_peak_device_memory_gb() -> float | None:
    """Queries whichever of PyTorch and JAX is already imported. Returns None on a CPU."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    jax = sys.modules.get("jax")
    memory_stats = jax.local_devices()[0].memory_stats() if jax is not None else None
    if memory_stats:
        return memory_stats["peak_bytes_in_use"] / 1e9
    return None


def main() -> None:
    """Calls `sys.argv[1]` with the JSON arguments `sys.argv[2]`, and prints the result as JSON."""
    function_path, kwargs_json = sys.argv[1:3]
    kwargs = json.loads(kwargs_json)
    if "workload" in kwargs:
        kwargs["workload"] = Workload(**kwargs["workload"])
    function = pkgutil.resolve_name(f"benchmarks.{function_path}")
    result = {"value": function(**kwargs)}
    peak_device_memory_gb = _get_peak_device_memory_gb()
    if peak_device_memory_gb:
        result["peak_gb"] = peak_device_memory_gb
    print(json.dumps(result))


if __name__ == "__main__":
    main()

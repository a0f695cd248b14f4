"""Local and Google Cloud Storage paths, atomic writes and overwrite protection."""

import contextlib
import importlib.util
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

from ssl_da.errors import UserError

_accessible_buckets: set[str] = set()


def is_remote(path: object) -> bool:
    """Returns whether `path` is a `gs://` URL."""
    return str(path).startswith("gs://")


def as_path(path: str | os.PathLike[str]) -> Path:
    """Converts a local path or a `gs://` URL to a path object.

    Args:
      path: A local path, in which `~` is expanded, or a `gs://` URL.

    Returns:
      A `pathlib.Path`, or for a URL an `epath.Path`, which has most of the same methods.

    Raises:
      UserError: If `path` is a URL and gcsfs is not installed or the bucket is inaccessible.
    """
    if not is_remote(path):
        return Path(path).expanduser()
    if not importlib.util.find_spec("gcsfs"):
        raise UserError(f"The path '{path}' requires gcsfs. Install ssl-da with the extra [gcs].")
    os.environ["EPATH_USE_TF"] = "false"  # Otherwise epath imports TensorFlow, which is slow.
    from etils import epath

    remote_path: Any = epath.Path(path)
    bucket = str(path).removeprefix("gs://").partition("/")[0]
    if bucket not in _accessible_buckets:
        try:
            remote_path.exists()
        except Exception as error:  # gcsfs's exceptions have no common base class.
            raise UserError(f"Cannot access '{path}': {error}. Check your credentials.") from error
        _accessible_buckets.add(bucket)
    return remote_path


def make_directory(directory: Path) -> None:
    """Creates a local directory and its parents, if they do not exist.

    Remote paths are skipped: buckets have no directories, and gcsfs would try to create a bucket
    whose name is misspelt.
    """
    if not is_remote(directory):
        directory.mkdir(parents=True, exist_ok=True)


def remove_directory(directory: Any) -> None:
    """Deletes a local or remote directory recursively, ignoring I/O errors."""
    with contextlib.suppress(OSError):
        if is_remote(directory):
            directory.rmtree()
        else:
            shutil.rmtree(directory)


@contextlib.contextmanager
def write_atomically(path: Path) -> Generator[Path]:
    """Replaces a file atomically if the `with` block succeeds.

    Args:
      path: The local or remote destination.

    Yields:
      The temporary local path to write to, which has the same suffix as `path`.
    """
    temp_directory = Path(tempfile.gettempdir()) if is_remote(path) else path.parent
    temp_path = temp_directory / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        yield temp_path
        if is_remote(path):
            path.write_bytes(temp_path.read_bytes())
        else:
            temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes `value` to `path` atomically, as indented JSON."""
    with write_atomically(path) as temp_path:
        temp_path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def check_overwrite(
    path: Path, *, option: str, description: str, is_replaceable: Callable[[Path], bool]
) -> None:
    """Refuses to overwrite anything other than an earlier output of the same kind.

    Args:
      path: The output file or directory.
      option: The command-line option that set `path`, such as "--output".
      description: The kind of output, such as "a predictions file".
      is_replaceable: Returns whether an existing `path` is such an output.

    Raises:
      UserError: If `path` exists and is not replaceable.
    """
    if path.exists() and not is_replaceable(path):
        raise UserError(
            f"{option} must be a new path or {description} written by ssl-da; got '{path}', "
            f"which exists and is not one. Choose another {option}."
        )


def resolve_path(path: Path) -> Path:
    """Returns the absolute path without symbolic links. A remote path is returned unchanged."""
    return path if is_remote(path) else path.resolve()


def check_distinct_output(
    path: Path, *, option: str, other_paths: Iterable[tuple[str, Path]]
) -> None:
    """Refuses an output that would replace an input or another output of the same command.

    Args:
      path: The output file.
      option: The command-line option that set `path`.
      other_paths: The option and the path of each input and other output.

    Raises:
      UserError: If `path` is the same file as one of `other_paths`, under any name.
    """
    for other_option, other_path in other_paths:
        is_same_file = str(resolve_path(path)) == str(resolve_path(other_path))
        if not is_remote(path) and not is_remote(other_path):
            # Also detects another letter case on a case-insensitive file system.
            with contextlib.suppress(OSError):
                is_same_file |= path.samefile(other_path)
        if is_same_file:
            raise UserError(
                f"{option} must not overwrite {other_option}; both are '{path}'. "
                f"Choose another {option}."
            )

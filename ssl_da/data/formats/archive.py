"""Opens a zip or tar archive, or a path inside one such as `data.zip/train`, as a domain."""

import dataclasses
import functools
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from ssl_da.data.domain import Domain, ExtractedPath, get_path_name
from ssl_da.data.formats.extraction import extract_archive
from ssl_da.data.formats.table_spec import get_spec_path
from ssl_da.errors import UserError, format_list
from ssl_da.utils.files import as_path, is_remote

_SUFFIX_PATTERN = re.compile(
    r"\.(zip|tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz|tzst)(?=/|$)", re.IGNORECASE
)
_DOCUMENTATION_PATTERN = re.compile(r"readme|licen[cs]e|copying|citation|.*\.(md|pdf)$", re.I)


class _Extraction:
    """An archive's contents in a temporary directory, which is deleted with this object."""

    def __init__(self, archive_path: Path) -> None:
        temp_directory = Path(tempfile.mkdtemp(prefix="ssl-da-")).resolve()
        delete_directory = weakref.finalize(self, shutil.rmtree, temp_directory, ignore_errors=True)
        # The name appears in log messages. A table's images are searched for two levels up.
        self.root = temp_directory / "archive" / archive_path.name
        self.root.mkdir(parents=True)
        try:
            extract_archive(archive_path, self.root)
        except BaseException:
            delete_directory()
            raise


# The domains of one run are often in one archive.
_extractions: weakref.WeakValueDictionary[object, _Extraction] = weakref.WeakValueDictionary()


def _get_extraction(archive_path: Path) -> _Extraction:
    stat = archive_path.stat()
    key: object = (str(archive_path), repr(stat))
    if not is_remote(archive_path):
        key = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    extraction = _extractions.get(key) or _Extraction(archive_path)
    _extractions[key] = extraction
    return extraction


def find_archive(path: Path) -> Path | None:
    """Returns the archive file that `path` names or is inside, or None."""
    for match in _SUFFIX_PATTERN.finditer(str(path)):
        archive_path = as_path(str(path)[: match.end()])
        if archive_path.is_file():
            return archive_path
    return None


def _list_wrapper_directories(root: Path) -> list[Path]:
    """Returns `root` and each directory that has no siblings other than documentation."""
    directories = [root]
    while True:
        entries = [
            entry
            for entry in directories[-1].iterdir()
            if entry.is_dir() or not _DOCUMENTATION_PATTERN.match(entry.name)
        ]
        if len(entries) != 1 or not entries[0].is_dir():
            return directories
        directories.append(entries[0])


def _find_inner_path(root: Path, inner_path: str) -> Path:
    """Resolves a path inside an archive, in which wrapper directories are optional."""
    directories = _list_wrapper_directories(root)
    if not inner_path:
        return directories[-1]
    for directory in directories:
        path = directory / inner_path
        if ".." not in path.parts and os.path.exists(path):  # noqa: PTH110 (never raises)
            return path
    names = sorted(entry.name for entry in directories[-1].iterdir())
    raise UserError(f"'{root}' has no '{inner_path}'; it contains {format_list(names)}.")


def _create_extracted_path(path: str, extraction: _Extraction, archive_path: Path) -> str:
    """Names a file of `extraction` after the archive. Any other path is returned unchanged."""
    name, root = get_path_name(path), str(extraction.root)
    if not name.startswith(root):
        return path
    extracted_path = ExtractedPath(path)
    extracted_path.name = f"{archive_path}{name.removeprefix(root)}"
    # A file of a nested archive has its own temporary directory.
    extracted_path.owner = path.owner if isinstance(path, ExtractedPath) else extraction
    return extracted_path


def read_archive(spec: str, archive_path: Path, open_extracted: Callable[[str], Domain]) -> Domain:
    """Extracts an archive to a temporary directory, and opens that or a path inside it.

    Args:
      spec: `archive_path`, optionally followed by a path inside it and by a table's options.
      archive_path: The result of `find_archive`.
      open_extracted: Opens the equivalent spec in the temporary directory.

    Returns:
      The domain, whose files exist for as long as its items are referenced.

    Raises:
      UserError: If the archive cannot be extracted, or its contents are not a valid domain.
    """
    spec_path = get_spec_path(spec)
    options = spec.removeprefix(spec_path)
    name = str(as_path(spec_path))
    inner_path = name.removeprefix(str(archive_path)).strip("/")
    extraction = _get_extraction(archive_path)
    root = str(extraction.root)
    try:
        domain = open_extracted(f"{_find_inner_path(extraction.root, inner_path)}{options}")
    except UserError as error:
        raise UserError(str(error).replace(root, str(archive_path))) from None
    items = [
        _create_extracted_path(item, extraction, archive_path) if isinstance(item, str) else item
        for item in domain.items
    ]
    label_hint = domain.label_hint.replace(root, str(archive_path))
    return dataclasses.replace(domain, name=f"{name}{options}", items=items, label_hint=label_hint)


def resolve_member_paths(paths: Sequence[str], base: Path) -> dict[str, str]:
    """Extracts the archives that contain member paths such as `data.zip/dog/1.jpg`.

    Args:
      paths: File paths, such as those that `predict` writes.
      base: The directory that `paths` are relative to.

    Returns:
      The extracted file, which may not exist, for each of `paths` that is inside an archive.
    """

    @functools.cache
    def open_archive(prefix: str) -> tuple[_Extraction, Path] | None:
        archive_path = as_path(prefix) if is_remote(prefix) else base / prefix
        return (_get_extraction(archive_path), archive_path) if archive_path.is_file() else None

    files = {}
    for path in paths:
        for match in _SUFFIX_PATTERN.finditer(path):
            if opened := open_archive(path[: match.end()]):
                extraction, archive_path = opened
                file = f"{extraction.root}{path[match.end() :]}"
                files[path] = _create_extracted_path(file, extraction, archive_path)
                break
    return files

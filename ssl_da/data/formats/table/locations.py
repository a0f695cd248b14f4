"""Resolves the paths or ids in a table to image files."""

import collections
import contextlib
import logging
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from ssl_da.data.classes import normalize_class_name
from ssl_da.data.formats import archive
from ssl_da.data.formats.table.grid import has_image_suffix
from ssl_da.data.formats.table.text import SPLIT_NAMES
from ssl_da.data.formats.table_spec import TableSpec
from ssl_da.errors import UserError, format_list
from ssl_da.utils.files import as_path, is_remote

logger = logging.getLogger(__name__)

_PROBED_PATH_COUNT = 100
_MAX_REMOVED_COMPONENTS = 32
_SUBDIRECTORY_DEPTH = 2
_ANCESTOR_COUNT = 2
_IMAGE_DIRECTORY_WORDS = {
    *("image", "images", "img", "imgs", "jpegimages", "jpg", "jpeg", "png"),
    *("photos", "pictures", "media", "upload", "uploads", "files"),
}
_URL_PATTERN = re.compile(r"https?://|/data/(upload|local-files)/")
# Label Studio prepends this to the name of an uploaded file. A date is not such a prefix.
_UPLOAD_PREFIX_PATTERN = re.compile(r"^(?!(19|20)\d{6})[0-9a-f]{8}-")
_NUMBERED_NAME_PATTERN = re.compile(r"\D*\d+(\.\w+)?")


def _normalize_file_name(name: str) -> str:
    return normalize_class_name(name).replace(" ", "_")


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _normalize_cell(cell: str) -> str:
    """Converts a Windows path or a URL to a path with slashes."""
    if _URL_PATTERN.match(cell):
        url = cell.replace("/?d=", "/").partition("?")[0]
        return urllib.parse.unquote(url).replace("\\", "/")
    return cell.replace("\\", "/")


def _remove_components(path: str, count: int) -> str:
    return path.split("/", count)[-1]


class _Listing:
    """The entries of a directory, looked up by exact or approximate name."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.prefix = str(directory / "_")[:-1]
        self.names: set[str] = set()
        self._names_by_key: dict[str, list[str]] | None = None
        with contextlib.suppress(OSError, ValueError):
            if is_remote(directory):
                self.names = {entry.name for entry in directory.iterdir()}
            else:
                self.names = set(os.listdir(directory))  # noqa: PTH208 (several times faster)

    def match_names(self, name: str) -> list[str]:
        """Returns the entry `name`, or else the entries whose normalized name or stem matches."""
        if name in self.names:
            return [name]
        if self._names_by_key is None:
            self._names_by_key = collections.defaultdict(list)
            for entry in self.names:
                self._names_by_key[_normalize_file_name(entry)].append(entry)
                if has_image_suffix(entry):
                    stem = entry.rpartition(".")[0]
                    self._names_by_key[_normalize_file_name(stem)].append(entry)
        return self._names_by_key.get(_normalize_file_name(name)) or self._names_by_key.get(
            _normalize_file_name(_UPLOAD_PREFIX_PATTERN.sub("", name)), []
        )


class _FileFinder:
    """Finds files by relative path, listing each directory once."""

    def __init__(self, spec: TableSpec) -> None:
        self._spec = spec
        self._listings: dict[Path, _Listing] = {}
        self._parents: dict[tuple[Path, str], _Listing] = {}

    def get_listing(self, directory: Path) -> _Listing:
        if directory not in self._listings:
            self._listings[directory] = _Listing(directory)
        return self._listings[directory]

    def list_subdirectories(self, directory: Path, depth: int) -> Iterator[Path]:
        names = self.get_listing(directory).names if depth else ()
        for name in sorted(name for name in names if not has_image_suffix(name)):
            if not name.startswith((".", "__")) and (directory / name).is_dir():
                yield directory / name
                yield from self.list_subdirectories(directory / name, depth - 1)

    def _find_directory(self, base: Path, path: str) -> _Listing:
        listing = self.get_listing(as_path(path) if is_remote(path) else base / path)
        if listing.names or path.startswith("/") or is_remote(path):
            return listing
        for component in filter(None, path.split("/")):
            names = self.get_listing(base).match_names(component)
            if len(names) != 1:
                return listing
            base /= names[0]
        return self.get_listing(base)

    def find_file(self, base: Path, path: str) -> tuple[str, bool]:
        """Returns the full path of a file, and whether it exists."""
        name_start = path.rfind("/") + 1
        key, name = (base, path[:name_start]), path[name_start:]
        if (listing := self._parents.get(key)) is None:
            listing = self._parents[key] = self._find_directory(*key)
        names = listing.match_names(name)
        if len(names) > 1:
            raise UserError(
                f"'{path}' in '{self._spec.text}' must identify one file; got "
                f"{format_list(sorted(names))} in '{listing.directory}'. Specify the complete "
                f"name, as in {self._spec.format_with_option('path', '{COLUMN}.jpg')}"
            )
        full_path = listing.prefix + (names[0] if names else name)
        # An id such as "1" may equal the name of a directory.
        is_found = bool(names) and (has_image_suffix(full_path) or not as_path(full_path).is_dir())
        return full_path, is_found

    def count_files(self, base: Path, paths: Sequence[str]) -> int:
        return sum(self.find_file(base, path)[1] for path in paths)


class _DirectorySearch:
    """Searches near a table for the directory that its paths are relative to."""

    def __init__(self, finder: _FileFinder, table_path: Path, base: Path, spec: TableSpec) -> None:
        self._finder, self._base, self._spec = finder, base, spec
        values = [value for values in spec.filters.values() for value in values]
        self._table_words = _split_words(" ".join([table_path.stem, *values]))
        self._table_words -= _IMAGE_DIRECTORY_WORDS
        self._subdirectories = list(finder.list_subdirectories(base, _SUBDIRECTORY_DEPTH))
        self._ancestors: list[Path] = []
        self._siblings: list[Path] = []
        if spec.image_directory is None:
            absolute_base = base if is_remote(base) else base.resolve()
            self._ancestors = list(absolute_base.parents)[:_ANCESTOR_COUNT]
            # Other siblings may belong to another dataset with the same file names.
            for parent in self._ancestors[:1]:
                for sibling in finder.list_subdirectories(parent, depth=1):
                    words = _split_words(sibling.name)
                    is_related = words <= _IMAGE_DIRECTORY_WORDS | self._table_words
                    if words and is_related and sibling != absolute_base:
                        self._siblings += [sibling, *finder.list_subdirectories(sibling, depth=1)]

    def _choose_directory(self, directories: list[Path]) -> Path:
        """Returns the directory whose name shares the most words with the table's name."""
        directories = list({os.path.realpath(path): path for path in directories}.values())
        scores = [
            len(_split_words("/".join(d.parts[-2:])) & self._table_words) for d in directories
        ]
        if scores.count(max(scores)) > 1:
            raise UserError(
                f"The images of '{self._spec.text}' are in several directories. Pass one of: "
                f"{self._spec.format_choices('images', directories)}"
            )
        return directories[scores.index(max(scores))]

    def _check_split_matches(self, directory: Path, paths: list[str]) -> None:
        """Rejects another split's directory if the files are numbered, as each split's may be."""
        table_splits = self._table_words & SPLIT_NAMES
        directory_splits = _split_words(directory.name) & SPLIT_NAMES
        # The first three letters equate "train" with "training", and "val" with "valid".
        is_same_split = {name[:3] for name in table_splits} & {
            name[:3] for name in directory_splits
        }
        are_numbered = all(_NUMBERED_NAME_PATTERN.fullmatch(path) for path in paths)
        if table_splits and directory_splits and not is_same_split and are_numbered:
            raise UserError(
                f"The file names in '{self._spec.text}' exist only in the directory of another "
                f"split. If those are its images, pass: "
                f"{self._spec.format_with_option('images', str(directory))}"
            )

    def _find_files_in_one_directory(self, paths: list[str]) -> list[str] | None:
        probes = paths[:: len(paths) // _PROBED_PATH_COUNT + 1]
        depth = min(max(path.count("/") for path in probes), _MAX_REMOVED_COMPONENTS)
        search_directories = self._subdirectories + self._siblings
        image_directories = [
            d for d in search_directories if _split_words(d.name) <= _IMAGE_DIRECTORY_WORDS
        ]
        for removed_count in range(depth + 1):
            # A removed component may name a domain, so another domain's directory is no match.
            candidates = [self._base, *self._ancestors]
            candidates += image_directories if removed_count else search_directories
            tails = [_remove_components(path, removed_count) for path in probes]
            counts = {base: self._finder.count_files(base, tails) for base in candidates}
            if matches := [base for base, count in counts.items() if 2 * count > len(tails)]:
                base = self._choose_directory(matches)
                self._check_split_matches(base, tails)
                tails = [_remove_components(path, removed_count) for path in paths]
                if len(set(tails)) < len(set(paths)):
                    return None
                logger.info("The images of '%s' are in '%s'.", self._spec.text, base)
                return [self._finder.find_file(base, tail)[0] for tail in tails]
        return None

    def _find_files_in_subdirectories(self, names: list[str]) -> list[str] | None:
        """Finds file names that are spread over subdirectories, if each is in only one."""
        paths_by_key = collections.defaultdict(list)
        for directory in self._subdirectories:
            listing = self._finder.get_listing(directory)
            for name in filter(has_image_suffix, listing.names):
                for key in (name, name.rpartition(".")[0]):
                    paths_by_key[key].append(listing.prefix + name)
        matches = [paths_by_key.get(name, []) for name in names]
        if any(len(paths) > 1 for paths in matches) or 2 * sum(map(len, matches)) <= len(names):
            return None
        # A name that is missing from the expected directory may belong to another split.
        directories = {paths[0].rpartition("/")[0] for paths in matches if paths}
        name_match_flags = {bool(_split_words(path) & self._table_words) for path in directories}
        if len(directories) < 2 or len(name_match_flags) > 1:
            return None
        return [
            paths[0] if paths else str(self._base / name)
            for name, paths in zip(names, matches, strict=True)
        ]

    def find_files(self, paths: list[str]) -> list[str] | None:
        return self._find_files_in_subdirectories(paths) or self._find_files_in_one_directory(paths)


def _check_uploads_are_distinct(paths: list[str], files: list[str], spec: TableSpec) -> None:
    """Rejects different uploads that match the same file once their prefixes are removed."""
    name_by_file: dict[str, str] = {}
    for path, file in zip(paths, files, strict=True):
        name = path.rpartition("/")[2]
        if _UPLOAD_PREFIX_PATTERN.match(name) and name_by_file.setdefault(file, name) != name:
            raise UserError(
                f"Each upload in '{spec.text}' must have its own file; got '{name_by_file[file]}' "
                f"and '{name}', which both match '{file}'. Use the files with their prefixes."
            )


def locate_images(cells: Sequence[str], table_path: Path, spec: TableSpec) -> list[str]:
    """Converts a table's paths, URLs or ids to the paths of files.

    Args:
      cells: The non-empty cells of the column of images.
      table_path: The table's file.
      spec: The table's options.

    Returns:
      A path for each cell. Some files may not exist, which the scan reports.

    Raises:
      UserError: If the directory of the images is missing or ambiguous, or a cell matches several
        files.
    """
    base = table_path.parent
    if spec.image_directory is not None:
        named_directory = as_path(spec.image_directory)
        base = named_directory if named_directory.is_dir() else base / spec.image_directory
        if not base.is_dir():
            raise UserError(f"The option 'images' must be a directory; got '{spec.text}'.")
    paths = [_normalize_cell(cell) for cell in cells]
    finder = _FileFinder(spec)
    members = archive.resolve_member_paths(paths, base)
    if members or finder.count_files(base, paths[:_PROBED_PATH_COUNT]):
        files = [members.get(path) or finder.find_file(base, path)[0] for path in paths]
    else:
        files = _DirectorySearch(finder, table_path, base, spec).find_files(paths) or []
    if files:
        _check_uploads_are_distinct(paths, files, spec)
        return files
    raise UserError(
        f"'{spec.text}' lists files that do not exist, starting with '{cells[0]}'. Paths must be "
        f"relative to '{base}' or to a directory near it. Specify the directory or the column, as "
        f"in {spec.format_with_option('images', 'DIR')} or "
        f"{spec.format_with_option('path', 'NAME')}"
    )

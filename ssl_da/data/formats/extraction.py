"""Extracts zip and tar archives without trusting their members' paths, links or sizes."""

import dataclasses
import errno
import functools
import os
import posixpath
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal

from ssl_da.data.formats.directory import is_ignored
from ssl_da.errors import UserError
from ssl_da.utils.progress_bar import create_progress_bar

MAX_ENTRY_COUNT = 5_000_000
MAX_EXPANSION_FACTOR = 200
MIN_SIZE_LIMIT_BYTES = 2**30
MAX_PATH_DEPTH = 64

_MAX_HEADER_BYTES = 2**20
_MAX_LINK_BYTES = 4096
_MAX_LINK_DEPTH = 8
_CHUNK_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class _Member:
    """An entry of an archive. A link's `link_target` is relative to the archive's root."""

    name: str
    kind: Literal["file", "directory", "link"]
    declared_size: int = 0
    open_file: Callable[[], Any] | None = None
    link_target: str = ""


class _Budget:
    """Counts the entries and bytes of an extraction, and raises `ValueError` past their limits."""

    def __init__(self, archive_bytes: int) -> None:
        self._limit_bytes = max(MIN_SIZE_LIMIT_BYTES, MAX_EXPANSION_FACTOR * archive_bytes)
        self._byte_count = 0
        self._entry_count = 0

    def check_bytes(self, byte_count: int) -> None:
        if byte_count < 0 or self._byte_count + byte_count > self._limit_bytes:
            raise ValueError(f"it expands to more than the limit of {self._limit_bytes:,} bytes")

    def add_bytes(self, byte_count: int) -> None:
        self.check_bytes(byte_count)
        self._byte_count += byte_count

    def add_entry(self) -> None:
        self.add_bytes(tarfile.BLOCKSIZE)  # Empty entries also take time and disk space.
        self._entry_count += 1
        if self._entry_count > MAX_ENTRY_COUNT:
            raise ValueError(f"it has more than the limit of {MAX_ENTRY_COUNT:,} entries")


def _split_name(name: str) -> tuple[str, ...]:
    """Returns a member's path components without a root or `..`, as `unzip` and `tar` do."""
    components = tuple(part for part in name.split("/") if part not in ("", ".", ".."))
    if len(components) > MAX_PATH_DEPTH:
        raise ValueError(f"a path has more than the limit of {MAX_PATH_DEPTH} components")
    return components


def _create_symlink_member(name: str, target: str) -> _Member:
    return _Member(name, "link", link_target=posixpath.join("", *_split_name(name)[:-1], target))


def _iterate_zip_members(file: IO[bytes]) -> Iterator[_Member]:
    try:  # macOS writes UTF-8 names without the flag that declares them.
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    with archive:
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")  # PowerShell writes backslashes.
            if info.flag_bits & 1:
                raise ValueError("it is encrypted")
            if name.endswith("/"):
                yield _Member(name, "directory")
            elif stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link_file:
                    target = os.fsdecode(link_file.read(_MAX_LINK_BYTES))
                yield _create_symlink_member(name, target)
            else:
                yield _Member(name, "file", info.file_size, functools.partial(archive.open, info))


class _HeaderReader:
    """Limits the bytes of one tar member's headers, which tarfile reads into memory."""

    def __init__(self, file: Any, budget: _Budget) -> None:
        self._file = file
        self._budget = budget
        self._byte_count = 0

    def tell(self) -> int:
        return self._file.tell()

    def read(self, byte_count: int) -> bytes:
        self._byte_count += byte_count
        if self._byte_count > _MAX_HEADER_BYTES:
            raise ValueError(f"a header exceeds the limit of {_MAX_HEADER_BYTES:,} bytes")
        self._budget.add_bytes(byte_count)
        return self._file.read(byte_count)


def _iterate_tar_members(file: IO[bytes], budget: _Budget) -> Iterator[_Member]:
    class CheckedTarInfo(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            # Global headers hold comments, and would accumulate and be copied to every member.
            archive.pax_headers.clear()
            stream = archive.fileobj
            archive.fileobj = _HeaderReader(stream, budget)
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                # tarfile would treat a corrupt or missing header as the end of the archive.
                if type(error).__name__ == "EOFHeaderError":
                    raise
                raise tarfile.ReadError(f"it is truncated or corrupt ({error})") from None
            finally:
                archive.fileobj = stream

    with tarfile.open(fileobj=file, tarinfo=CheckedTarInfo, stream=True) as archive:  # type: ignore[call-overload]
        while info := archive.next():
            if info.isdir():
                yield _Member(info.name, "directory")
            elif info.issym():
                yield _create_symlink_member(info.name, info.linkname)
            elif info.islnk():
                yield _Member(info.name, "link", link_target="/".join(_split_name(info.linkname)))
            elif info.isfile():
                open_file = functools.partial(archive.extractfile, info)
                yield _Member(info.name, "file", info.size, open_file)
            else:
                raise ValueError(f"'{info.name}' is not a file, a directory or a link")
        # The checksum of a compressed stream is verified at its end.
        while chunk := archive.fileobj.read(_CHUNK_BYTES):
            budget.add_bytes(len(chunk))
            if chunk.strip(b"\0"):
                raise ValueError("it has data after its end marker")


class _Writer:
    """Writes members below a directory. It creates no symlinks, so no path leads outside it."""

    def __init__(self, directory: Path, budget: _Budget) -> None:
        self._directory = directory
        self._budget = budget
        self._created_directories: set[tuple[str, ...]] = {()}
        self._member_name_by_path: dict[str, str] = {}
        self._link_targets: dict[str, str] = {}

    def _make_directories(self, components: tuple[str, ...]) -> None:
        if components not in self._created_directories:
            self._make_directories(components[:-1])
            self._budget.add_entry()
            self._directory.joinpath(*components).mkdir(exist_ok=True)
            self._created_directories.add(components)

    def write_member(self, member: _Member) -> None:
        self._budget.add_entry()
        self._budget.check_bytes(member.declared_size)
        components = _split_name(member.name)
        if not components or any(map(is_ignored, components)):
            self._budget.add_bytes(member.declared_size)  # Skipping in a tar stream decompresses.
            return
        if member.kind == "directory":
            self._make_directories(components)
            return
        self._make_directories(components[:-1])
        path = "/".join(components)
        if previous_name := self._member_name_by_path.get(path):
            if posixpath.normpath(previous_name) != posixpath.normpath(member.name):
                raise ValueError(f"'{previous_name}' and '{member.name}' have the same destination")
            # An update appends a member, which supersedes the earlier one.
            (self._directory / path).unlink(missing_ok=True)
            self._link_targets.pop(path, None)
        self._member_name_by_path[path] = member.name
        if member.open_file is None:
            self._link_targets[path] = posixpath.normpath(member.link_target)
            return
        with member.open_file() as source, (self._directory / path).open("xb") as destination:
            while chunk := source.read(_CHUNK_BYTES):
                self._budget.add_bytes(len(chunk))
                destination.write(chunk)

    def write_links(self) -> None:
        """Creates each link as a hard link to an extracted file."""
        for path, target in self._link_targets.items():
            for _ in range(_MAX_LINK_DEPTH):
                target = self._link_targets.get(target, target)
            if target in self._link_targets or target not in self._member_name_by_path:
                raise ValueError(f"the link '{path}' must point to a file in it; got '{target}'")
            self._budget.add_bytes((self._directory / target).stat().st_size)
            (self._directory / path).hardlink_to(self._directory / target)


def extract_archive(archive_path: Path, directory: Path) -> None:
    """Extracts an archive, without its hidden and system files.

    Args:
      archive_path: A local or remote .zip file, or a tar file with any standard compression.
      directory: An empty local directory.

    Raises:
      UserError: If the archive is corrupt, unsupported or past a limit, or the disk is full.
    """
    try:
        with archive_path.open("rb") as file:
            file.seek(0, os.SEEK_END)
            budget = _Budget(archive_bytes=file.tell())
            file.seek(0)
            is_zip = archive_path.suffix.lower() == ".zip"
            members = _iterate_zip_members(file) if is_zip else _iterate_tar_members(file, budget)
            writer = _Writer(directory, budget)
            with create_progress_bar(
                f"Extracting {archive_path.name}", unit="file"
            ) as progress_bar:
                for member in members:
                    writer.write_member(member)
                    progress_bar.update()
            writer.write_links()
    except Exception as error:  # The decompressors' exceptions have no common base class.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = f"Set TMPDIR to a directory with more free space than '{tempfile.gettempdir()}'."
        else:
            hint = "If the archive is intact and trusted, extract it and pass the directory."
        cause = " ".join(str(error).split())
        raise UserError(f"Cannot extract '{archive_path}': {cause}. {hint}") from error

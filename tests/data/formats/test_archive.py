"""Tests reading zip and tar archives."""

import gc
import io
import shutil
import stat
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from sample_domains import SAMPLE_LABELS, assert_matches_sample, write_sample_domain

from ssl_da import UserError
from ssl_da.data import scan
from ssl_da.data.formats import extraction, open_domain


@pytest.fixture
def photos(tmp_path):
    return write_sample_domain(tmp_path / "photos")


@pytest.fixture(autouse=True)
def temp_directory(tmp_path, monkeypatch):
    directory = tmp_path / "temp"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def read_files(directory, prefix=""):
    paths = sorted(directory.rglob("*.png"))
    return {f"{prefix}{path.relative_to(directory)}": path.read_bytes() for path in paths}


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return path


def write_tar(path, files, special_members=(), mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, member_type, target in special_members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = member_type, target
            archive.addfile(info)
        for name, contents in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return path


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar", "zstdtar"])
def test_archive_equals_directory(photos, tmp_path, archive_format):
    path = shutil.make_archive(str(tmp_path / "data"), archive_format, tmp_path, "photos")
    domain, expected = open_domain(path), open_domain(photos)
    assert domain.name == path
    assert domain.labels == expected.labels
    assert scan.compute_digests(domain.items) == scan.compute_digests(expected.items)
    assert domain.get_image_names() == [f"{path}/{name}" for name in read_files(photos, "photos/")]


@pytest.mark.parametrize("prefix", ["", "./", "a/b/", "a\\", "/home/me/", "../../../"])
def test_wrapper_directories_are_skipped_and_paths_are_confined(photos, tmp_path, prefix):
    files = read_files(photos, prefix)
    files |= {"__MACOSX/red/1.png": b"", ".DS_Store": b"", "README.txt": b"text"}
    path = write_zip(tmp_path / "DATA.ZIP", files)
    domain = open_domain(path)
    assert_matches_sample(domain)
    assert sorted(tmp_path.iterdir()) == [path, photos, tmp_path / "temp"]


def test_inner_paths_share_one_extraction_until_released(photos, tmp_path, temp_directory):
    files = read_files(photos, "data/train/") | read_files(photos / "red", "data/test/")
    path = write_zip(tmp_path / "data.zip", files)
    source, target = open_domain(f"{path}/train"), open_domain(f"{path}/data/test/")
    assert_matches_sample(source)
    assert target.labels == [None, None]
    assert open_domain(target.get_image_names()[0]).items == target.items[:1]
    assert len(list(temp_directory.iterdir())) == 1
    del source, target
    gc.collect()
    assert not list(temp_directory.iterdir())
    with pytest.raises(UserError, match=f"'{path}' has no 'val'; it contains test, train"):
        open_domain(f"{path}/val")
    with pytest.raises(UserError, match="has no"):
        open_domain(f"{path}/../../../photos")


def test_table_in_archive_is_read(photos, tmp_path):
    files = {f"data/{index}.png": data for index, data in enumerate(read_files(photos).values())}
    rows = "".join(f"{index}.png,{label}\n" for index, label in enumerate(SAMPLE_LABELS))
    path = write_zip(tmp_path / "data.zip", files | {"data/metadata.csv": f"path,label\n{rows}"})
    for spec in (path, f"{path}/metadata.csv", f"{path}/metadata.csv::label=label"):
        assert_matches_sample(open_domain(spec))


def test_nested_archive_is_read(photos, tmp_path):
    inner_bytes = write_zip(tmp_path / "train.zip", read_files(photos)).read_bytes()
    path = write_tar(tmp_path / "data.tar", {"train.zip": inner_bytes})
    domain = open_domain(f"{path}/train.zip")
    gc.collect()
    assert_matches_sample(domain)
    assert domain.get_image_names()[0] == f"{path}/train.zip/blue/000.png"


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_names_without_encoding_flag_are_decoded(tmp_path, encoding):
    encoded_name = "café".encode(encoding)
    placeholder = "x" * len(encoded_name)
    path = write_zip(tmp_path / "data.zip", {f"{placeholder}/0.png": b"", "tea/0.png": b""})
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), encoded_name))
    assert open_domain(path).labels == ["café", "tea"]


def test_unreadable_member_is_named_by_archive(tmp_path):
    path = write_zip(tmp_path / "data.zip", {"a/0.png": b"text"})
    _, errors = scan.validate_images(open_domain(path).items)
    assert errors[0].startswith(f"{path}/a/0.png: ")


def test_links_to_members_and_appended_members_are_read(photos, tmp_path):
    files = read_files(photos, "train/")
    files["pool/a"], files["pool/b"] = (files.pop(f"train/red/00{i}.png") for i in (4, 5))
    links = [
        ("train/red/004.png", tarfile.SYMTYPE, "../../pool/a"),
        ("train/red/005.png", tarfile.LNKTYPE, "./pool/b"),
    ]
    path = write_tar(tmp_path / "data.tar", files | {"pool/a": b"outdated"}, links)
    write_tar(path, {"pool/a": files["pool/a"]}, mode="a")
    assert_matches_sample(open_domain(f"{path}/train"))


@pytest.mark.parametrize("member_type", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_special_members_cannot_reach_other_files(photos, tmp_path, member_type):
    path = write_tar(
        tmp_path / "data.tar", {"link/new.png": b""}, [("link", member_type, str(photos))]
    )
    with pytest.raises(UserError, match=r"Cannot extract .*'link'"):
        open_domain(path)
    assert not (photos / "new.png").exists()


def test_zip_symlink_to_other_file_is_rejected(photos, tmp_path):
    info = zipfile.ZipInfo("0.png")
    info.external_attr = stat.S_IFLNK << 16
    with pytest.raises(UserError, match=r"link '0\.png' must point to a file in it"):
        open_domain(write_zip(tmp_path / "data.zip", {info: str(photos / "red/004.png")}))


def test_members_with_same_destination_are_rejected(tmp_path):
    with pytest.raises(UserError, match="same destination"):
        open_domain(write_zip(tmp_path / "data.zip", {"0.png": b"a", "../0.png": b"b"}))


@pytest.mark.parametrize("replacement", [None, b"\0", b"x"])
def test_tar_with_corrupt_header_is_rejected(photos, tmp_path, temp_directory, replacement):
    path = write_tar(tmp_path / "data.tar", read_files(photos))
    with tarfile.open(path) as archive:
        offset = archive.getmembers()[4].offset
    contents = path.read_bytes()
    remainder = replacement * 512 + contents[offset + 512 :] if replacement else b""
    path.write_bytes(contents[:offset] + remainder)
    with pytest.raises(UserError, match=r"truncated or corrupt|after its end marker"):
        open_domain(path)
    assert not list(temp_directory.iterdir())


@pytest.mark.parametrize("archive_format", ["zip", "gztar", "xztar", "zstdtar"])
def test_truncated_download_is_rejected(photos, tmp_path, archive_format):
    path = Path(shutil.make_archive(str(tmp_path / "data"), archive_format, photos))
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(UserError, match="Cannot extract"):
        open_domain(path)


@pytest.mark.parametrize(("declared_size", "expected_message"), [(10, "CRC"), (2**31, "limit")])
def test_wrong_declared_size_is_rejected(tmp_path, declared_size, expected_message):
    path = write_zip(tmp_path / "data.zip", {"0.png": bytes(10_000)})
    contents = bytearray(path.read_bytes())
    struct.pack_into("<I", contents, contents.index(b"PK\1\2") + 24, declared_size)
    path.write_bytes(contents)
    with pytest.raises(UserError, match=expected_message):
        open_domain(path)


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({f"{index}.png": bytes(400_000) for index in range(3)}, "limit of 1,000,000 bytes"),
        ({f"{index}.png": b"" for index in range(101)}, "limit of 100 entries"),
        ({"a/" * 64 + "0.png": b""}, "limit of 64 components"),
        ({"a" * 2**20: b""}, "header exceeds the limit"),
    ],
)
def test_limits_are_enforced(tmp_path, monkeypatch, files, expected_message):
    monkeypatch.setattr(extraction, "MIN_SIZE_LIMIT_BYTES", 1_000_000)
    monkeypatch.setattr(extraction, "MAX_ENTRY_COUNT", 100)
    with pytest.raises(UserError, match=expected_message):
        open_domain(write_tar(tmp_path / "data.tgz", files, mode="w:gz"))

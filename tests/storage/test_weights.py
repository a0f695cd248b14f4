"""Tests of the checksum of frozen.safetensors."""

import shutil

import pytest
import safetensors.numpy

import ssl_da


def test_zeroed_bytes_fail_checksum(frozen_workdir, tmp_path):
    workdir = shutil.copytree(frozen_workdir, tmp_path / "run")
    path = workdir / "frozen.safetensors"
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(64))
    with pytest.raises(ssl_da.UserError, match="safetensors' is corrupt: expected the checksum"):
        ssl_da.load(workdir)


def test_missing_checksum_is_rejected(frozen_workdir, tmp_path):
    workdir = shutil.copytree(frozen_workdir, tmp_path / "run")
    path = workdir / "frozen.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes())
    del tensors["checksum"]
    path.write_bytes(safetensors.numpy.save(tensors))
    with pytest.raises(ssl_da.UserError, match="checksum is missing"):
        ssl_da.load(workdir)

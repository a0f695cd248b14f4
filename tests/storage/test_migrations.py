"""Tests that workdirs written by earlier releases still load and resume."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
import stored_workdir

import ssl_da
from ssl_da.storage.weights import load_classifier_variables
from ssl_da.storage.workdir import Workdir

ARCHIVES = sorted(stored_workdir.ARCHIVE_DIRECTORY.glob("workdir_format_*.zip"))


@stored_workdir.register_narrow_backbone()
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_archived_workdir_predicts_and_resumes_with_recorded_outputs(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    probabilities = ssl_da.load(tmp_path / "run").predict_proba(stored_workdir.TEST_IMAGES)
    np.testing.assert_allclose(probabilities, expected["stopped"], atol=1e-5)

    suffix = re.sub(r"workdir_format_\d+", "", archive.stem)
    resumed_model = stored_workdir.FIT_FUNCTIONS_BY_SUFFIX[suffix](tmp_path / "run")
    assert resumed_model.results["resumed_from_step"] == 8
    probabilities = resumed_model.predict_proba(stored_workdir.TEST_IMAGES)
    np.testing.assert_allclose(probabilities, expected["finished"], atol=1e-5)


def test_extended_workdir_loads_weights_that_predate_checksums(tmp_path):
    shutil.unpack_archive(
        stored_workdir.ARCHIVE_DIRECTORY / "workdir_format_3_frozen.zip", tmp_path
    )
    workdir = Workdir(tmp_path / "run")
    workdir.results_file.write_text('{"steps": 8}')
    metadata = dataclasses.replace(workdir.load_metadata(), requires_checksums=True)
    metadata.config.train.epochs += 1
    with workdir.acquire(metadata):
        assert workdir.load_metadata().extended_at == (8,)
    assert "backbone" in load_classifier_variables(workdir)["params"]


@stored_workdir.register_narrow_backbone()
def test_archived_workdir_keeps_its_preprocessing(tmp_path):
    shutil.unpack_archive(ARCHIVES[0], tmp_path)
    model = ssl_da.load(tmp_path / "run")
    low_range_images = stored_workdir.TEST_IMAGES.astype(np.uint16) * 9
    expected = model.features(np.rint(low_range_images / 257).astype(np.uint8))
    np.testing.assert_array_equal(model.features(low_range_images), expected)


def test_newer_format_version_is_rejected(trained_workdir, tmp_path):
    metadata = json.loads((trained_workdir / "run.json").read_text())
    metadata["format_version"] += 1
    (tmp_path / "run.json").write_text(json.dumps(metadata))
    with pytest.raises(ssl_da.UserError, match="newer ssl-da"):
        ssl_da.load(tmp_path)

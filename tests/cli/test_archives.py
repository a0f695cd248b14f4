"""Tests the commands on images in an archive."""

import shutil

from helpers import make_predict_args, read_csv_rows, write_domain

from ssl_da import cli
from ssl_da.data.formats import open_domain


def test_outputs_name_archive_members_and_read_back(trained_workdir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = write_domain(tmp_path / "photos", 3, images_per_class=1)
    shutil.make_archive("data", "zip", base_dir="photos")
    shutil.rmtree(photos)
    member_names = ["blue/000.png", "green/001.png", "red/002.png"]

    output_path = tmp_path / "out/predictions.csv"
    assert cli.main(make_predict_args(trained_workdir, "data.zip", output_path)) == 0
    expected_paths = [f"{tmp_path}/data.zip/photos/{name}" for name in member_names]
    assert [row["path"] for row in read_csv_rows(output_path)] == expected_paths
    domain = open_domain(output_path)
    assert domain.get_image_names() == expected_paths
    assert domain.labels == ["blue", "green", "red"]

    args = ["explain", f"--workdir={trained_workdir}", f"--images={output_path}", "--output=maps"]
    assert cli.main(args) == 0
    assert all((tmp_path / f"maps/{name}.cam.png").is_file() for name in member_names)

"""Tests the `explain` command."""

from helpers import run_failing_command, snapshot_directory, write_domain
from PIL import Image

PANEL_SIZE = 224


def test_explain_writes_panel_per_model_into_input_directory(trained_workdir, tmp_path, capsys):
    images = write_domain(tmp_path, 3, images_per_class=1)
    (images / "red" / "corrupt.png").write_text("not an image")
    input_files = snapshot_directory(images)
    args = [
        "explain",
        f"--workdir={trained_workdir}",
        f"--workdir={trained_workdir}/.",
        f"--images={images}",
        f"--output={images}",
    ]
    for _ in range(2):  # The second run must not read the first run's outputs.
        assert "corrupt.png" in run_failing_command(capsys, *args)

    all_files = snapshot_directory(images)
    output_names = sorted(str(path.relative_to(images)) for path in all_files.keys() - input_files)
    assert output_names == ["blue/000.png.cam.png", "green/001.png.cam.png", "red/002.png.cam.png"]
    assert input_files.items() <= all_files.items()
    with Image.open(images / output_names[0]) as output_image:
        assert output_image.width // PANEL_SIZE == 3

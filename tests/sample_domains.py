"""Small domains and assertions that the tests of the input formats share."""

import shutil

from helpers import make_images, write_domain
from PIL import Image

from ssl_da.data.decode import decode_image

SAMPLE_IMAGES, SAMPLE_LABELS = make_images(0, images_per_class=2)


def write_sample_domain(directory):
    """Writes the sample images to class directories and returns `directory`."""
    return write_domain(directory, 0, images_per_class=2)


def assert_matches_sample(domain):
    """Asserts that a domain contains the sample images and labels, in any order."""
    actual = [
        (decode_image(item, 20).tobytes(), label)
        for item, label in zip(domain.items, domain.labels, strict=True)
    ]
    expected = [
        (image.tobytes(), label) for image, label in zip(SAMPLE_IMAGES, SAMPLE_LABELS, strict=True)
    ]
    assert sorted(actual) == sorted(expected)


def copy_with_corrupt_files(input_root, output_root):
    """Copies `source` and `target`, adds an unreadable file to each and returns the copies."""
    source = shutil.copytree(input_root / "source", output_root / "source")
    target = shutil.copytree(input_root / "target", output_root / "target")
    (source / "red" / "empty.png").touch()
    truncated_path = target / "blue" / "truncated.jpg"
    Image.effect_noise((64, 64), 50).save(truncated_path)
    truncated_path.write_bytes(truncated_path.read_bytes()[:-900])
    return source, target

"""Tests creating domains from Python values."""

import io
import itertools
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageSequence
from sample_domains import SAMPLE_IMAGES, SAMPLE_LABELS, assert_matches_sample

import ssl_da
from ssl_da import UserError, api
from ssl_da.data.decode import decode_image
from ssl_da.data.formats import in_memory, open_domain

PIL_IMAGES = [Image.fromarray(image) for image in SAMPLE_IMAGES]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    paths = [directory / f"{index}.png" for index in range(len(PIL_IMAGES))]
    for image, path in zip(PIL_IMAGES, paths, strict=True):
        image.save(path)
    return paths


@pytest.fixture(
    params=["uint8", "float", "float_255", "int64", "uint16", "jax", "list", "paths", "strings",
            "string_array", "bytes", "pil", "unloaded_pil"]
)  # fmt: skip
def images(request, paths):
    return {
        "uint8": SAMPLE_IMAGES,
        "float": SAMPLE_IMAGES / 255,
        "float_255": SAMPLE_IMAGES.astype(np.float32),
        "int64": SAMPLE_IMAGES.astype(np.int64),
        "uint16": SAMPLE_IMAGES.astype(np.uint16) * 257,
        "jax": jnp.asarray(SAMPLE_IMAGES),
        "list": list(SAMPLE_IMAGES),
        "paths": paths,
        "strings": list(map(str, paths)),
        "string_array": np.array(list(map(str, paths))),
        "bytes": [path.read_bytes() for path in paths],
        "pil": PIL_IMAGES,
        "unloaded_pil": [Image.open(io.BytesIO(path.read_bytes())) for path in paths],
    }[request.param]


def decode_domain(domain):
    return np.stack([decode_image(item, 20) for item in domain.items])


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_labelled_forms_match_sample(images, batch_size):
    slices = [slice(start, start + batch_size) for start in range(0, 6, batch_size)]
    for spec in [
        (images, SAMPLE_LABELS),
        zip(images, SAMPLE_LABELS.tolist(), strict=True),
        ((images[rows], SAMPLE_LABELS[rows]) for rows in slices),
        [[images[rows], SAMPLE_LABELS[rows].tolist()] for rows in slices],
        ({"image": images[rows], "label": SAMPLE_LABELS[rows]} for rows in slices),
        ((images[rows] for rows in slices), SAMPLE_LABELS),
    ]:
        assert_matches_sample(open_domain(spec))


def test_unlabelled_forms_keep_order(images):
    for spec in [images, iter(images), itertools.batched(images, 2), [images[:4], images[4:]]]:
        domain = open_domain(spec)
        np.testing.assert_array_equal(decode_domain(domain), SAMPLE_IMAGES)
        assert domain.labels == [None] * 6


def test_greyscale_batches_are_flattened():
    grey = SAMPLE_IMAGES[..., 0]
    np.testing.assert_array_equal(open_domain(iter([grey[:5], grey[5:]])).items, grey)


def test_generator_may_reuse_buffer():
    def generate_batches():
        buffer = np.empty_like(SAMPLE_IMAGES[:2])
        for start in range(0, 6, 2):
            buffer[:] = SAMPLE_IMAGES[start : start + 2]
            yield buffer

    np.testing.assert_array_equal(open_domain(generate_batches()).items, SAMPLE_IMAGES)


def test_infinite_iterable_is_rejected(monkeypatch):
    monkeypatch.setattr(in_memory, "_MAX_ITERABLE_BYTES", 100_000)
    with pytest.raises(UserError, match="finite iterable"):
        open_domain(itertools.repeat(SAMPLE_IMAGES))


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ("1", "L", "LA", "P", "RGBA", "I;16")]
    + [(mode, "tif") for mode in ("I", "F", "CMYK", "LAB", "PA")]
    + [("RGB", "jpg"), ("RGB", "webp"), ("RGB", "heic")],
)
def test_pil_image_decodes_as_its_file(tmp_path, mode, suffix, is_loaded):
    path = tmp_path / f"image.{suffix}"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    source_mode = {"I;16": "L", "PA": "P"}.get(mode, "RGB")
    PIL_IMAGES[0].convert(source_mode).convert(mode).save(path, exif=exif.tobytes())
    with Image.open(path) as image:
        if is_loaded:
            image.load()
        actual = decode_domain(open_domain(image))
    np.testing.assert_array_equal(actual, decode_domain(open_domain(path)))


def test_edited_pil_image_is_not_read_from_its_file(paths):
    with Image.open(paths[0]) as image:
        image.paste((9, 9, 9), (0, 0, 20, 20))
        assert (decode_domain(open_domain(image)) == 9).all()


def test_pages_of_pil_image_are_separate_images(tmp_path):
    first_page, *other_pages = map(Image.fromarray, SAMPLE_IMAGES)
    first_page.save(tmp_path / "stack.tif", save_all=True, append_images=other_pages)
    with Image.open(tmp_path / "stack.tif") as stack:
        domain = open_domain(ImageSequence.Iterator(stack))
    np.testing.assert_array_equal(decode_domain(domain), SAMPLE_IMAGES)


def test_model_predicts_pil_image_as_its_file(trained_workdir, paths):
    model = ssl_da.load(trained_workdir)
    with Image.open(paths[0]) as image:
        np.testing.assert_array_equal(model.predict_proba(image), model.predict_proba(paths[0]))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([[0], [1], [2]]), [0, 1, 2]),
        (np.array([0, -1, 2]), [0, None, 2]),
        (np.array([-1, 1, 1]), [-1, 1, 1]),
        (np.array([0.0, np.nan, 2.0]), [0, None, 2]),
        (["fern", None, -1], ["fern", None, None]),
        (np.array([b"fern", b"moss", b"reed"]), ["fern", "moss", "reed"]),
        (list(np.arange(3)), [0, 1, 2]),
    ],
)
def test_labels_are_normalized(labels, expected):
    assert repr(open_domain((SAMPLE_IMAGES[:3], labels)).labels) == repr(expected)


def test_fit_distinguishes_image_lists_from_domain_lists(paths, monkeypatch):
    run_training = mock.Mock()
    monkeypatch.setattr(api, "run_training", run_training)
    monkeypatch.setattr(api, "Model", mock.Mock())
    for value, expected_count in [
        (paths, 1),
        (PIL_IMAGES, 1),
        ([path.read_bytes() for path in paths], 1),
        (list(zip(paths, SAMPLE_LABELS, strict=True)), 1),
        (iter([SAMPLE_IMAGES, SAMPLE_IMAGES]), 1),
        ([paths[0].parent, "tfds:mnist"], 2),
        ([paths[0], paths[0].parent], 2),
        ([paths, paths], 2),
        ([SAMPLE_IMAGES, SAMPLE_IMAGES], 2),
        ([(SAMPLE_IMAGES, SAMPLE_LABELS)] * 2, 2),
    ]:
        ssl_da.fit(value, unlabelled=value)
        inputs = run_training.call_args.args[2]
        assert len(inputs.sources) == len(inputs.unlabelled) == expected_count


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        (SAMPLE_IMAGES / 127.5 - 1, "without mean subtraction"),
        (SAMPLE_IMAGES * np.nan, "finite"),
        (SAMPLE_IMAGES.transpose(0, 3, 1, 2), "channels last"),
        (list(SAMPLE_IMAGES.transpose(0, 3, 1, 2)), "channels last"),
        ([np.zeros((20, 20, 13))], "channels last"),
        (SAMPLE_IMAGES[0], "single image"),
        ((SAMPLE_IMAGES, SAMPLE_LABELS[1:]), "for each of its 6"),
        ((SAMPLE_IMAGES, np.eye(6)), "one-hot"),
        ((SAMPLE_IMAGES, np.full(6, 0.5)), "class names or integers; got 0.5"),
        (("photos", SAMPLE_LABELS), "got the path 'photos'"),
        ([{"pixels": SAMPLE_IMAGES}], "the key 'image'"),
        ([None], "got NoneType"),
        (5, "got int"),
        (SAMPLE_IMAGES[:0], "no images"),
    ],
)
def test_invalid_values_are_rejected(spec, expected_message):
    with pytest.raises(UserError, match=expected_message):
        open_domain(spec)

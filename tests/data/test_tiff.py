"""Tests decoding TIFF files with unusual samples, bands and pages."""

import io

import numpy as np
import pytest
import tifffile

from ssl_da.data.decode import decode_image, read_dimensions

SIZE = 16
PIXELS = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)
GREY = PIXELS[..., 0]
UINT16_PIXELS = PIXELS.astype(np.uint16)


def encode_tiff(*pages, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for page in pages:
            writer.write(page, metadata=None, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (UINT16_PIXELS, {"compression": "lzw"}),
        (UINT16_PIXELS * 257, {}),
        (np.rint(PIXELS * (1023 / 255)).astype(np.uint16), {"bitspersample": 10}),
        (UINT16_PIXELS.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (UINT16_PIXELS, {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.rot90(UINT16_PIXELS), {"extratags": [(274, "H", 1, 6)]}),
        (PIXELS.astype(np.float32), {}),
        ((PIXELS / 255).astype(np.float16), {}),
        (PIXELS * 1e5 - 3e6, {}),
        (np.dstack([UINT16_PIXELS, PIXELS]), {"planarconfig": "contig", "extrasamples": [0] * 3}),
    ],
)
def test_colour_samples_equal_8_bit_colour(pixels, options):
    encoded = encode_tiff(pixels, **{"photometric": "rgb"} | options)
    np.testing.assert_array_equal(decode_image(encoded, SIZE), PIXELS)
    assert read_dimensions(encoded) == (SIZE, SIZE)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (GREY.astype(np.float32), {}),
        ((GREY.astype(int) - 128).astype(np.int8), {}),
        (255 - GREY.astype(np.uint16), {"photometric": "miniswhite"}),
    ],
)
def test_grey_samples_equal_8_bit_grey(pixels, options):
    decoded = decode_image(encode_tiff(pixels, **options), SIZE)
    np.testing.assert_allclose(decoded[..., 0].astype(int), GREY, atol=1)


def test_no_data_value_is_black_and_excluded_from_range():
    pixels = np.where(GREY < 50, -9999, GREY.astype(np.int16))
    encoded = encode_tiff(pixels, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_array_equal(decode_image(encoded, SIZE)[..., 0], pixels.clip(0))


def test_premultiplied_alpha_is_applied_once():
    pixels = np.dstack([PIXELS / 255 * 0.6, np.full((SIZE, SIZE), 0.6)]).astype(np.float32)
    encoded = encode_tiff(pixels, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(decode_image(encoded, SIZE), PIXELS * 0.6 + 102, atol=1)


def test_pyramid_is_read_at_full_resolution():
    encoded = encode_tiff(PIXELS, PIXELS[::2, ::2], PIXELS[::4, ::4])
    np.testing.assert_array_equal(decode_image(encoded, SIZE), PIXELS)


@pytest.mark.parametrize(
    ("pages", "options", "expected_message"),
    [
        ([GREY, GREY, GREY], {}, "got 3 pages"),
        ([GREY[::2, ::2], GREY], {}, "got 2 pages"),
        ([np.dstack([GREY] * 13)], {"planarconfig": "contig"}, "got 13 bands"),
        ([np.stack([GREY] * 2)], {"planarconfig": "separate"}, "got 2 bands"),
        ([GREY.astype(np.complex64)], {}, "got complex64 samples"),
    ],
)
def test_ambiguous_file_is_rejected_with_cause(pages, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        decode_image(encode_tiff(*pages, photometric="minisblack", **options), SIZE)

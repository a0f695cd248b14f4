"""Tests the image decoder."""

import io
import struct
import warnings

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from ssl_da.data.decode import decode_image, decode_lossless_pixels
from ssl_da.data.reader import ImageReader

SIZE = 24
PIXELS = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)
JPEG_OPTIONS = {"quality": 100, "subsampling": 0}
# The stored pixels that each EXIF orientation transforms to `PIXELS`.
PIXELS_BY_ORIENTATION = {
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("image_format", ["PNG", "BMP", "TIFF", "WEBP"])
def test_lossless_formats_round_trip(image_format):
    encoded = encode_image(IMAGE, image_format, lossless=True)
    np.testing.assert_array_equal(decode_image(encoded, SIZE), PIXELS)


@pytest.mark.parametrize(
    ("image_format", "options", "tolerance"),
    [("PNG", {}, 0), ("TIFF", {}, 0), ("JPEG", JPEG_OPTIONS, 5)],
)
@pytest.mark.parametrize("orientation", PIXELS_BY_ORIENTATION)
def test_exif_orientation_is_applied(orientation, image_format, options, tolerance):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = Image.fromarray(PIXELS_BY_ORIENTATION[orientation])
    encoded = encode_image(image, image_format, exif=exif, **options)
    np.testing.assert_allclose(decode_image(encoded, SIZE).astype(int), PIXELS, atol=tolerance)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_composited_over_white(mode):
    alpha = np.zeros((SIZE, SIZE), np.uint8)
    alpha[8:16] = 255
    image = Image.new("RGB", (SIZE, SIZE), "black")
    image.putalpha(Image.fromarray(alpha))
    image = image.quantize() if mode == "P" else image.convert(mode)
    decoded = decode_image(encode_image(image, "PNG"), SIZE)
    np.testing.assert_array_equal(decoded[..., 1], 255 - alpha)


@pytest.mark.parametrize(("image_format", "options"), [("TIFF", {}), ("JPEG", {"quality": 100})])
def test_cmyk_is_converted_to_rgb(image_format, options):
    encoded = encode_image(IMAGE.convert("CMYK"), image_format, **options)
    np.testing.assert_allclose(decode_image(encoded, SIZE).astype(int), PIXELS, atol=4)


@pytest.mark.parametrize(
    ("image_format", "dtype", "max_value"),
    [("PNG", "<u2", 65535), ("TIFF", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "<f4", 1)],
)
def test_high_bit_depth_greyscale_is_rescaled(image_format, dtype, max_value):
    image = Image.fromarray((PIXELS[..., 0] * (max_value / 255)).astype(dtype))
    expected = PIXELS[..., :1].repeat(3, axis=-1)
    np.testing.assert_array_equal(decode_image(encode_image(image, image_format), SIZE), expected)


def test_reduced_scale_jpeg_decoding_is_close_to_full_scale():
    encoded = encode_image(IMAGE.resize((2400, 1600), Image.Resampling.BICUBIC), "JPEG", quality=95)
    expected = Image.open(io.BytesIO(encoded)).resize((48, 48), Image.Resampling.BILINEAR)
    assert np.abs(decode_image(encoded, 48).astype(int) - expected).mean() < 1


def test_oversized_image_is_rejected_from_header():
    encoded = bytearray(encode_image(IMAGE, "BMP"))
    encoded[18:26] = np.array([13_000, 13_000], "<i4").tobytes()  # The width and height fields.
    with warnings.catch_warnings(action="ignore"):
        reader = ImageReader([bytes(encoded)], 8)
        next(reader.iterate_with_threads([np.array([0])]))
    assert reader.get_error_messages() == ["image 0: more than the limit of 150,000,000 pixels"]


@pytest.mark.parametrize("dimensions", [(8, 8), (8, 3000), (8660, 5774)])
def test_extreme_dimensions_are_resized(dimensions):
    encoded = encode_image(Image.new("L", dimensions, 90), "JPEG")
    assert (decode_image(encoded, 16) == 90).all()


def make_exif(*entries):
    """Encodes (tag, type, count, value) entries without Pillow's type validation."""
    tags = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + tags + bytes(4)


@pytest.mark.parametrize(
    "entries",
    [
        [(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")],
        [(0x0112, 2, 2, b"6")],
        [(0x0112, 1, 1, b"\6")],
    ],
    ids=["text_resolution", "text_orientation", "byte_orientation"],
)
@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_orientation_is_applied_despite_mistyped_tags(entries, image_format):
    image = Image.fromarray(PIXELS_BY_ORIENTATION[6])
    encoded = encode_image(image, image_format, exif=make_exif(*entries), **JPEG_OPTIONS)
    np.testing.assert_allclose(decode_image(encoded, SIZE).astype(int), PIXELS, atol=5)


def test_malformed_exif_is_ignored():
    encoded = encode_image(IMAGE, "PNG", exif=b"Exif\0\0not a TIFF header")
    np.testing.assert_array_equal(decode_image(encoded, SIZE), PIXELS)


def test_large_png_metadata_is_accepted():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("history", "edit " * 1_000_000, zip=True)
    encoded = encode_image(IMAGE, "PNG", pnginfo=metadata)
    np.testing.assert_array_equal(decode_image(encoded, SIZE), PIXELS)


def test_heic_is_rotated_once():
    exif = make_exif((0x0112, 3, 1, b"\6"))
    image = Image.fromarray(PIXELS_BY_ORIENTATION[6])
    encoded = encode_image(image, "HEIF", exif=exif, quality=-1, chroma=444)
    np.testing.assert_allclose(decode_image(encoded, SIZE).astype(int), PIXELS, atol=3)
    assert decode_lossless_pixels(encoded) is None


def encode_ppm(pixels):
    return b"P6 %d %d 65535\n" % pixels.shape[:2] + pixels.astype(">u2").tobytes()


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, encode_ppm, np.asarray])
@pytest.mark.parametrize("factor", [1, 4095 / 255, 257])
def test_16_bit_colour_equals_8_bit_colour(encode, factor):
    item = encode(np.rint(PIXELS * float(factor)).astype(np.uint16))
    np.testing.assert_array_equal(decode_image(item, SIZE), PIXELS)


def test_transparent_value_of_16_bit_greyscale_is_excluded_from_range():
    grey = PIXELS[..., 0] // 2
    pixels = grey.astype(np.uint16)
    pixels[:4] = 60_000
    encoded = encode_image(Image.fromarray(pixels), "PNG", transparency=60_000)
    expected = np.where(pixels == 60_000, 255, grey)
    np.testing.assert_array_equal(decode_image(encoded, SIZE)[..., 0], expected)


def test_version_1_scales_by_dtype_and_reads_first_page():
    pixels = PIXELS.astype(np.uint16) * 9
    grey_png = encode_image(Image.fromarray(pixels[..., 0]), "PNG")
    stack = encode_image(IMAGE, "TIFF", save_all=True, append_images=[IMAGE.rotate(90)])
    for item, expected in [
        (pixels, np.rint(pixels / 257)),
        (pixels / 65535, np.rint(pixels / 257)),
        (grey_png, np.rint(pixels[..., [0, 0, 0]] / 257)),
        (imagecodecs.png_encode(pixels), pixels >> 8),
        (stack, PIXELS),
    ]:
        np.testing.assert_array_equal(decode_image(item, SIZE, version=1), expected)
        np.testing.assert_array_equal(decode_lossless_pixels(item, version=1), expected)

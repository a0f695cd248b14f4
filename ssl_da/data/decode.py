"""The image decoder: applies the EXIF orientation, converts to RGB and resizes to a square."""

import contextlib
import io
import os
import struct
import threading
from collections.abc import Generator
from typing import IO, Any

import numpy as np
import pillow_heif
from PIL import (
    ExifTags,
    Image,
    ImageCms,
    ImageFile,
    ImageOps,
    PngImagePlugin,
    UnidentifiedImageError,
)

from ssl_da.data import tiff
from ssl_da.data.domain import BenchmarkPath, EncodedItem, Item, read_item_bytes
from ssl_da.data.intensity import convert_to_uint8
from ssl_da.data.transparency import remove_transparency
from ssl_da.utils.files import is_remote

# Stored in workdirs and cache keys. Increment it whenever a file would decode to different pixels,
# and keep the earlier versions' results. Version 1 scales by dtype, composites onto white, and
# reads the first page of any TIFF file that Pillow supports.
VERSION = 2
# An allowlist, because Pillow runs external programs for some of its other formats.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "HEIF")
MAX_PIXELS = 150_000_000

# Decoding uses up to 16 bytes per pixel, so at most two threads decode large images at a time.
_LARGE_IMAGE_PIXELS = 16_000_000
_large_image_semaphore = threading.Semaphore(2)
# Appending the end-of-image marker makes the decoder pad a truncated JPEG instead of failing.
_JPEG_END_MARKER = b"\xff\xd9"
# A JPEG decoded at a reduced scale keeps at least this multiple of the output size.
_DRAFT_OVERSAMPLING = 3
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Editors write text chunks above Pillow's limit of 1 MiB. Its limit on their total still applies.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def _read_orientation(image: Image.Image, version: int) -> Any:
    """Returns the EXIF orientation that remains to be applied after loading, or None."""
    image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if version > 1 and isinstance(orientation, str | bytes):  # The tag has the wrong type.
            return int(orientation) if orientation.isdigit() else ord(orientation)
    except (SyntaxError, TypeError, ValueError, struct.error):  # The EXIF block is malformed.
        return None
    return orientation


def _apply_orientation(image: Image.Image, orientation: Any) -> Image.Image:
    """Avoids `ImageOps.exif_transpose`, which rewrites the tags and fails on a mistyped one."""
    method = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if method is None else image.transpose(method)


def _has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _extract_high_bit_depth_pixels(image: Image.Image) -> np.ndarray:
    """Returns integer or float greyscale as [H, W], or [H, W, 2] if a value is transparent."""
    pixels = np.asarray(image)
    if image.mode != "F" and pixels.min() >= 0 and pixels.max() <= 65535:
        pixels = pixels.astype(np.uint16, copy=False)
    if "transparency" not in image.info:
        return pixels
    return np.dstack([pixels, (pixels != image.info["transparency"]) * np.uint16(65535)])


def _create_8_bit_image(pixels: np.ndarray, version: int) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    return Image.fromarray(convert_to_uint8(pixels, version))


def _apply_cmyk_profile(image: Image.Image) -> Image.Image:
    if image.mode != "CMYK" or not image.info.get("icc_profile"):
        return image
    converted = ImageCms.profileToProfile(
        image,
        inputProfile=io.BytesIO(image.info["icc_profile"]),
        outputProfile=ImageCms.createProfile("sRGB"),
        outputMode="RGB",
    )
    assert converted is not None  # Only an in-place conversion returns None.
    return converted


def _convert_to_rgb(image: Image.Image, version: int) -> Image.Image:
    """Converts any mode to opaque 8-bit RGB."""
    if _has_high_bit_depth(image):
        image = _create_8_bit_image(_extract_high_bit_depth_pixels(image), version)
    image = _apply_cmyk_profile(image)
    if image.has_transparency_data:
        return remove_transparency(image, version)
    return image if image.mode == "RGB" else image.convert("RGB")


def _open_stream(item: EncodedItem) -> IO[bytes]:
    if isinstance(item, BenchmarkPath):
        return io.BytesIO(read_item_bytes(item) + _JPEG_END_MARKER)
    if isinstance(item, str) and not is_remote(item):
        return open(item, "rb")  # noqa: PTH123
    return io.BytesIO(read_item_bytes(item))


def _read_byte_range(stream: IO[bytes], offset: int, length: int = -1) -> bytes:
    """Reads a range of bytes and restores the stream's position."""
    position = stream.tell()
    stream.seek(offset)
    contents = stream.read(length)
    stream.seek(position)
    return contents


@contextlib.contextmanager
def _limit_memory(pixel_count: int) -> Generator[None]:
    """Rejects an image above `MAX_PIXELS`, and limits the concurrency of large images."""
    if pixel_count > MAX_PIXELS:
        raise Image.DecompressionBombError
    with _large_image_semaphore if pixel_count > _LARGE_IMAGE_PIXELS else contextlib.nullcontext():
        yield


def _read_16_bit_colour(image: ImageFile.ImageFile, stream: IO[bytes]) -> np.ndarray | None:
    """Returns the samples of a PNG or PPM file that Pillow would reduce to 8 bits, or None."""
    if image.format not in ("PNG", "PPM") or image.mode not in ("RGB", "RGBA") or not image.tile:
        return None
    codec, _, offset, arguments = image.tile[0]
    if image.format == "PNG" and str(arguments).endswith(";16B"):
        import imagecodecs

        return imagecodecs.png_decode(_read_byte_range(stream, 0))
    if codec == "ppm" and arguments == ("RGB", 65535):
        return np.ndarray((image.height, image.width, 3), ">u2", _read_byte_range(stream, offset))
    return None


def _is_decoder_dependent(image: Image.Image) -> bool:
    """Returns whether the pixels can differ between builds of the decoding libraries."""
    return (
        image.format in ("JPEG", "MPO", "AVIF", "HEIF")
        or (image.mode == "CMYK" and "icc_profile" in image.info)
        or "jpeg" in str(image.info.get("compression"))
    )


def _resize_to_square(image: Image.Image, size: int | None) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR) if size else image)


def _decode_with_pillow(stream: IO[bytes], size: int | None, version: int) -> np.ndarray | None:
    with Image.open(stream, formats=FORMATS) as file:
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if size is None and _is_decoder_dependent(file):
            return None
        if size and file.format != "HEIF":  # A HEIF draft is the embedded thumbnail.
            file.draft(None, (_DRAFT_OVERSAMPLING * size,) * 2)
        with _limit_memory(file.width * file.height):
            samples = _read_16_bit_colour(file, stream) if version > 1 else None
            orientation = _read_orientation(file, version)
            image = file if samples is None else _create_8_bit_image(samples, version)
            image = _apply_orientation(_convert_to_rgb(image, version), orientation)
            return _resize_to_square(image, size)


def _decode_tiff(stream: IO[bytes], size: int | None, version: int) -> np.ndarray | None:
    if version == 1:
        with contextlib.suppress(OSError):  # Version 1 defines no result for other files.
            return _decode_with_pillow(stream, size, version)
        stream.seek(0)
    with tiff.open_page(stream) as page:
        if not tiff.has_raw_samples(page):
            return _decode_with_pillow(stream, size, version)
        # Every band is decoded, so each four of them count as one image.
        with _limit_memory(max(page.imagewidth * page.imagelength, page.size // 4)):
            if size is None and "JPEG" in str(getattr(page.compression, "name", "")):
                return None
            image = _create_8_bit_image(tiff.read_samples(page), VERSION)
            image = _convert_to_rgb(image, version)
            if tiff.is_inverted(page):
                image = ImageOps.invert(image)
            image = _apply_orientation(image, page.tags.valueof("Orientation"))
            return _resize_to_square(image, size)


def _decode_item(item: Item, size: int | None, version: int) -> np.ndarray | None:
    """Implements `decode_image`, or `decode_lossless_pixels` if `size` is None."""
    if isinstance(item, np.ndarray):
        return _resize_to_square(_convert_to_rgb(_create_8_bit_image(item, version), version), size)
    with _open_stream(item) as stream:
        if _read_byte_range(stream, 0, 4) in tiff.SIGNATURES:
            return _decode_tiff(stream, size, version)
        return _decode_with_pillow(stream, size, version)


def decode_image(item: Item, size: int, version: int = VERSION) -> np.ndarray:
    """Decodes an image and resizes it to a square, without preserving the aspect ratio.

    Args:
      item: A path, an encoded image or an array.
      size: The side length of the result.
      version: The decoder version of the workdir.

    Returns:
      RGB pixels, uint8 [size, size, 3].

    Raises:
      Exception: If the image is unreadable. The exception type depends on the format.
    """
    pixels = _decode_item(item, size, version)
    assert pixels is not None
    return pixels


def decode_lossless_pixels(item: Item, version: int = VERSION) -> np.ndarray | None:
    """Decodes an image at its original size, if the result is the same on every platform.

    Args:
      item: A path, an encoded image or an array.
      version: The decoder version of the workdir.

    Returns:
      RGB pixels, uint8 [H, W, 3], or None if they depend on the build of the decoding library.
    """
    return _decode_item(item, None, version)


def convert_pil_image(image: Image.Image) -> Item:
    """Converts a PIL image in any mode to an item that decodes as its file does.

    Args:
      image: The image. Its current frame is used.

    Returns:
      The image's file if its pixels have not been loaded, and so cannot have been edited.
      Otherwise, a copy of the upright pixels.

    Raises:
      Exception: If the image is closed or unreadable.
    """
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.format in (*FORMATS, "MPO"):
        is_page = image.format == "TIFF" and getattr(image, "is_animated", False)
        if image.tell() == 0 and not is_page:
            if image.fp is not None and not image.fp.closed:
                return _read_byte_range(image.fp, 0)
            if image.filename:
                return os.fsdecode(image.filename)
    image = _apply_orientation(image, _read_orientation(image, VERSION))
    if _has_high_bit_depth(image):
        return _extract_high_bit_depth_pixels(image)
    if image.mode == "La":  # Pillow converts this mode only to LA.
        image = image.convert("LA")
    image = _apply_cmyk_profile(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def read_dimensions(item: Item) -> tuple[int, ...]:
    """Returns an image's two side lengths, in unspecified order, reading only its header."""
    if isinstance(item, np.ndarray):
        return item.shape[:2]
    with _open_stream(item) as stream:
        try:
            with Image.open(stream, formats=FORMATS) as image:
                return image.size
        except UnidentifiedImageError:
            stream.seek(0)
            with tiff.open_page(stream) as page:
                return page.imagewidth, page.imagelength

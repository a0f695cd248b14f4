"""Validates the pages and bands of TIFF files, and reads the samples that Pillow cannot."""

import contextlib
import logging
from collections.abc import Generator
from typing import IO, TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Values of the tags PhotometricInterpretation and ExtraSamples.
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB = 0, 1, 2
_UNSPECIFIED, _PREMULTIPLIED_ALPHA = 0, 1
_ASPECT_RATIO_TOLERANCE = 0.05
_MAX_PREVIEW_SCALE = 0.55  # Half the size, with a margin for rounding.

# tifffile logs each malformed vendor tag, and none of them affects the pixels.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def _is_preview(page: "TiffPage", first_page: "TiffPage") -> bool:
    """Returns whether `page` is a mask, a thumbnail or a pyramid level of `first_page`."""
    width_ratio = page.imagewidth / first_page.imagewidth
    height_ratio = page.imagelength / first_page.imagelength
    is_proportional = abs(width_ratio - height_ratio) <= _ASPECT_RATIO_TOLERANCE * width_ratio
    return (
        page.is_reduced or page.is_mask or (is_proportional and width_ratio <= _MAX_PREVIEW_SCALE)
    )


def _check_single_image(file: "TiffFile") -> None:
    pages = file.pages
    if pages.first.is_reduced and pages.first.subifds:
        raise ValueError(
            "a TIFF file must start with its main image; got a thumbnail, as in camera raw files. "
            "Export the image as JPEG, PNG or plain TIFF"
        )
    if not all(_is_preview(pages[index].aspage(), pages.first) for index in range(1, len(pages))):
        raise ValueError(
            f"a TIFF file must contain one image; got {len(pages)} pages. Save each page, or a "
            "projection of the stack, as a separate file"
        )


@contextlib.contextmanager
def open_page(stream: IO[bytes]) -> Generator["TiffPage"]:
    """Opens the only image of a TIFF file, without decoding it.

    Args:
      stream: The file, at position 0.

    Yields:
      The first page.

    Raises:
      ValueError: If the file is malformed or contains several images.
    """
    import tifffile

    # The flags disable vendor-specific handling, which loads or synthesizes further pages.
    with tifffile.TiffFile(stream, is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
        if not file.pages:
            raise ValueError("the TIFF file is truncated or contains no image")
        _check_single_image(file)
        yield file.pages.first


def has_raw_samples(page: "TiffPage") -> bool:
    """Returns whether a page is for `read_samples`: grey or RGB, but not in a plain 8-bit form."""
    if page.photometric not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB):
        return False
    if page.photometric == _RGB:
        return page.dtype != np.uint8 or page.samplesperpixel > 4
    return page.dtype not in (np.uint8, np.bool_) or page.samplesperpixel > 1


def is_inverted(page: "TiffPage") -> bool:
    """Returns whether a page stores white as zero."""
    return page.photometric == _MIN_IS_WHITE


def read_samples(page: "TiffPage") -> np.ndarray:
    """Decodes the grey or RGB bands of a page, and its alpha band if it has one.

    Args:
      page: A page for which `has_raw_samples` is true.

    Returns:
      Pixels [H, W, C], with 1 to 4 channels and NaN for the declared no-data value.

    Raises:
      ValueError: If the samples are not real numbers, or the bands are not grey or RGB.
    """
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] != _UNSPECIFIED
    band_count = 3 if page.photometric == _RGB else page.samplesperpixel - has_alpha
    if band_count not in (1, 3):
        raise ValueError(
            f"a TIFF image must have 1 or 3 bands, or declare its RGB bands; got {band_count} "
            "bands. Save the bands to use as a greyscale or RGB image"
        )
    if page.dtype is None or page.dtype.kind not in "buif" or page.imagedepth > 1:
        raise ValueError(
            f"a TIFF image must be a plane of real numbers; got {page.dtype} samples of shape "
            f"{page.shape}"
        )
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planar bands, H, W, other bands]
    samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    pixels = samples[..., [*range(band_count), *[-1] * has_alpha]]
    if "GDAL_NODATA" in page.tags and pixels.dtype != np.uint8:
        float_dtype = np.result_type(pixels.dtype, np.float32)
        pixels = np.where(pixels == page.nodata, np.nan, pixels.astype(float_dtype))
    if page.dtype.kind == "u" and page.bitspersample != 8 * page.dtype.itemsize:
        pixels = pixels / np.float32(2**page.bitspersample - 1)
    if has_alpha and page.extrasamples[-1] == _PREMULTIPLIED_ALPHA:
        opaque_level = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "ui" else 1
        pixels = pixels / np.float32(opaque_level)
        colour, alpha = pixels[..., :-1], pixels[..., -1:]
        np.divide(colour, alpha, out=colour, where=alpha > 0)
    return pixels

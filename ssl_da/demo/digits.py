"""The demo's two domains, built from data that scikit-learn and Matplotlib include."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

_FONT_NAMES = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSansMono-Bold",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "STIXGeneral",
    "STIXGeneralBol",
    "cmr10",
    "cmss10",
)
_FONT_SIZE = 48
_MAX_STROKE_WIDTH = 2
_CANVAS_SIZE = 64
# The (x, y) of the top-left, bottom-left, bottom-right and top-right corners.
_UNIT_SQUARE_CORNERS = np.array([0, 0, 0, 1, 1, 1, 1, 0])
_MAX_CORNER_OFFSET = 0.22
_MAX_GLYPH_WIDTH = 24
_MAX_HORIZONTAL_SHIFT = 2
# The handwritten digits are 32x32 bitmaps, summed over blocks of 4x4 pixels.
_BITMAP_SIZE = 32
_BLOCK_SIZE = 4


def _warp_glyph(glyph: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Applies a random quadrilateral warp, and crops to the bounding box."""
    offsets = rng.uniform(-_MAX_CORNER_OFFSET, _MAX_CORNER_OFFSET, len(_UNIT_SQUARE_CORNERS))
    corners = _CANVAS_SIZE * (_UNIT_SQUARE_CORNERS + offsets)
    glyph = glyph.transform(
        glyph.size, Image.Transform.QUAD, list(corners), Image.Resampling.BILINEAR
    )
    return glyph.crop(glyph.getbbox())


def _downsample_glyph(glyph: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Preprocesses a glyph like the handwritten digits: full height, 8x8 pixels."""
    width = min(round(_BITMAP_SIZE * glyph.width / glyph.height), _MAX_GLYPH_WIDTH)
    shift = int(rng.integers(-_MAX_HORIZONTAL_SHIFT, _MAX_HORIZONTAL_SHIFT + 1))
    bitmap = Image.new("L", (_BITMAP_SIZE, _BITMAP_SIZE))
    bitmap.paste(glyph.resize((width, _BITMAP_SIZE)), ((_BITMAP_SIZE - width) // 2 + shift, 0))
    return np.asarray(bitmap.reduce(_BLOCK_SIZE))


def render_printed_digits(images_per_class: int = 300) -> tuple[np.ndarray, np.ndarray]:
    """Renders digits in ten fonts, with a fixed seed.

    Args:
      images_per_class: The number of images of each digit.

    Returns:
      The images, uint8 [N, 8, 8], and their integer labels [N].
    """
    font_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(font_directory / f"{name}.ttf", _FONT_SIZE) for name in _FONT_NAMES]
    rng = np.random.default_rng(0)
    labels = np.arange(10).repeat(images_per_class)
    centre = (_CANVAS_SIZE / 2, _CANVAS_SIZE / 2)
    images = []
    for digit in labels:
        font = fonts[rng.integers(len(fonts))]
        stroke_width = int(rng.integers(_MAX_STROKE_WIDTH + 1))
        glyph = Image.new("L", (_CANVAS_SIZE, _CANVAS_SIZE))
        ImageDraw.Draw(glyph).text(
            centre, str(digit), fill=255, font=font, anchor="mm", stroke_width=stroke_width
        )
        images.append(_downsample_glyph(_warp_glyph(glyph, rng), rng))
    return np.stack(images), labels


def load_handwritten_digits() -> tuple[np.ndarray, np.ndarray]:
    """Loads the handwritten digits of Alpaydin and Kaynak (UCI repository, CC BY 4.0).

    Returns:
      The images, float64 [1797, 8, 8] in [0, 1], and their integer labels [1797].
    """
    dataset = load_digits()
    return dataset.images / _BLOCK_SIZE**2, dataset.target

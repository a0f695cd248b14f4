"""Renders text as images."""

import functools
from pathlib import Path

import matplotlib as mpl
from PIL import Image, ImageDraw, ImageFont

_FONT_SIZE = 13
_MARGIN = 2


@functools.cache
def _load_font() -> ImageFont.FreeTypeFont:
    path = Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, _FONT_SIZE)


def render_caption(text: str, width: int, height: int) -> Image.Image:
    """Renders black text on a white background.

    Args:
      text: The caption. Text that exceeds the image is clipped.
      width: The width in pixels.
      height: The height in pixels.

    Returns:
      An RGB image.
    """
    image = Image.new("RGB", (width, height), "white")
    valid_text = text.encode(errors="replace").decode()  # File names can contain surrogates.
    ImageDraw.Draw(image).text((_MARGIN, _MARGIN), valid_text, fill="black", font=_load_font())
    return image

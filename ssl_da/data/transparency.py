"""Composites transparent images onto a background against which their content is visible."""

import numpy as np
from PIL import Image

# A pixel is indistinct from white or black if every channel is within this many levels of it.
_MIN_CONTRAST = 48
# A background is unsuitable if it hides this fraction of both the outline and the area.
_MAX_HIDDEN_FRACTION = 1 / 3


def _compute_outline(alpha: np.ndarray) -> np.ndarray:
    """Returns by how much each pixel's alpha exceeds the minimum of its four neighbours."""
    padded = np.pad(alpha, 1, mode="edge")
    minimum = alpha.copy()
    for neighbour in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        np.minimum(minimum, neighbour, out=minimum)
    return alpha - minimum


def _select_background(image: Image.Image) -> str:
    """Returns the first of white, black and grey that does not hide an RGBA image's content."""
    red, green, blue, alpha = (np.asarray(band) for band in image.split())
    outline = _compute_outline(alpha)

    # The outline matters because a white shape with a dark border is visible on white.
    def is_hidden(mask: np.ndarray) -> bool:
        return all(
            weights[mask].sum() > _MAX_HIDDEN_FRACTION * weights.sum()
            for weights in (outline, alpha)
        )

    if not is_hidden(np.minimum(np.minimum(red, green), blue) > 255 - _MIN_CONTRAST):
        return "white"
    if not is_hidden(np.maximum(np.maximum(red, green), blue) < _MIN_CONTRAST):
        return "black"
    return "grey"


def remove_transparency(image: Image.Image, version: int) -> Image.Image:
    """Composites an image onto white, or onto black or grey if white would hide its content.

    Args:
      image: An 8-bit image with an alpha channel or a transparent colour.
      version: The decoder version. Version 1 always composites onto white.

    Returns:
      The RGB image.
    """
    image = image.convert("RGBA")
    background = "white"
    if version > 1:
        *colour_ranges, alpha_range = np.array(image.getextrema())
        # Some programs write an unused alpha channel as zeros.
        is_alpha_unused = alpha_range[1] == 0 and np.ptp(colour_ranges, axis=1).any()
        if alpha_range[0] == 255 or is_alpha_unused:
            return image.convert("RGB")
        background = _select_background(image)
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB")

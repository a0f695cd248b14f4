"""Renders class activation maps as heatmap overlays, with a panel per model."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from PIL import Image

from ssl_da.data.decode import decode_image
from ssl_da.data.domain import Domain
from ssl_da.data.formats import open_domain
from ssl_da.data.formats.own_outputs import OVERLAY_SUFFIX
from ssl_da.errors import UserError
from ssl_da.inference.model import Model
from ssl_da.utils.captions import render_caption
from ssl_da.utils.files import as_path, make_directory, resolve_path, write_atomically
from ssl_da.utils.progress_bar import create_progress_bar

_HEATMAP_OPACITY = 0.6
_MIN_VALUE_RANGE = 1e-12

# Dimensions in pixels.
_PANEL_SIZE = 224
_PANEL_GAP = 4
_CAPTION_HEIGHT = 38


def _render_overlay(image: Image.Image, activation_map: np.ndarray) -> Image.Image:
    """Blends a min-max normalized heatmap over the greyscale image."""
    values = np.asarray(
        Image.fromarray(activation_map).resize(image.size, Image.Resampling.BICUBIC)
    )
    normalized_values = (values - values.min()) / max(np.ptp(values), _MIN_VALUE_RANGE)
    heatmap = Image.fromarray(mpl.colormaps["viridis"](normalized_values, bytes=True)[..., :3])
    return Image.blend(image.convert("L").convert("RGB"), heatmap, _HEATMAP_OPACITY)


def _render_panels(panels: list[tuple[Image.Image, str]]) -> Image.Image:
    """Arranges (image, caption) pairs in a row."""
    stride = _PANEL_SIZE + _PANEL_GAP
    size = (len(panels) * stride - _PANEL_GAP, _PANEL_SIZE + _CAPTION_HEIGHT)
    canvas = Image.new("RGB", size, "white")
    for index, (image, caption) in enumerate(panels):
        left = index * stride
        canvas.paste(image, (left, 0))
        canvas.paste(render_caption(caption, _PANEL_SIZE, _CAPTION_HEIGHT), (left, _PANEL_SIZE))
    return canvas


def _get_output_names(domain: Domain) -> list[Path]:
    """Returns the paths relative to their common parent, or indices for images without paths."""
    if not all(isinstance(item, str) for item in domain.items):
        return [Path(str(index)) for index in range(len(domain.items))]
    paths = [Path(os.path.abspath(name)) for name in domain.get_image_names()]  # noqa: PTH100
    common_parent = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common_parent) for path in paths]


def _check_inputs_are_not_outputs(domain: Domain, output_paths: Sequence[Path]) -> None:
    """A table can list an earlier overlay, which the directory reader would skip."""
    input_paths = {str(resolve_path(as_path(name))) for name in domain.get_image_names()}
    for path in output_paths:
        if str(resolve_path(path)) in input_paths:
            raise UserError(f"--output must not overwrite --images; both contain '{path}'.")


def save_explanations(
    models: Mapping[str, Model], images: Any, output_directory: Path, label: str | None = None
) -> tuple[int, list[str]]:
    """Writes a PNG file for each readable image, showing it beside each model's activation map.

    Args:
      models: The models, by display name.
      images: Any input that `open_domain` accepts.
      output_directory: The directory for the `.cam.png` files, which mirror the inputs' paths.
      label: The class to explain. Defaults to each model's prediction.

    Returns:
      The number of files written, and an error message for each unreadable image.
    """
    domain = open_domain(images)
    output_names = _get_output_names(domain)
    output_paths = [output_directory / f"{name}{OVERLAY_SUFFIX}" for name in output_names]
    _check_inputs_are_not_outputs(domain, output_paths)
    results = {model_name: model.explain(domain, label) for model_name, model in models.items()}
    first_result = next(iter(results.values()))
    for row, index in enumerate(create_progress_bar("Rendering", first_result.indices)):
        image = Image.fromarray(decode_image(domain.items[index], _PANEL_SIZE))
        panels = [(image, str(output_names[index]))]
        for model_name, result in results.items():
            caption = f"{model_name}\n{result.labels[row]} {result.confidences[row]:.0%}"
            panels.append((_render_overlay(image, result.maps[row]), caption))
        path = output_paths[index]
        make_directory(path.parent)
        with write_atomically(path) as temp_path:
            _render_panels(panels).save(temp_path, compress_level=1)
    return len(first_result.indices), first_result.unreadable

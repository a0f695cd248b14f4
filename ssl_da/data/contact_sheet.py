"""Renders a grid of decoded sample images, with a row per class and a column per domain."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, PngImagePlugin

from ssl_da.data.decode import decode_image
from ssl_da.data.formats.own_outputs import CONTACT_SHEET_TITLE, is_contact_sheet
from ssl_da.data.inspection import Inspection
from ssl_da.errors import UserError
from ssl_da.utils.captions import render_caption
from ssl_da.utils.files import check_overwrite, make_directory, write_atomically

_IMAGES_PER_CELL = 4
_MAX_CLASS_COUNT = 40
_MAX_DOMAIN_NAME_LENGTH = 42

# Dimensions in pixels.
_THUMBNAIL_SIZE = 80
_CLASS_NAME_WIDTH = 140
_HEADER_HEIGHT = 22
_COLUMN_WIDTH = _IMAGES_PER_CELL * _THUMBNAIL_SIZE + 10
_ROW_HEIGHT = _THUMBNAIL_SIZE + 2


def check_sheet_output(path: Path) -> None:
    """Raises `UserError` unless `path` is a new .png path or an earlier contact sheet."""
    if path.suffix.lower() != ".png":
        raise UserError(f"--sheet must end in .png; got '{path}'.")
    check_overwrite(
        path, option="--sheet", description="a contact sheet", is_replaceable=is_contact_sheet
    )


def _sample_evenly[T](values: Sequence[T], max_count: int) -> list[T]:
    count = min(max_count, len(values))
    return [values[i * len(values) // count] for i in range(count)]


def _render_contact_sheet(inspection: Inspection) -> Image.Image:
    labels = _sample_evenly(list(inspection.rows_by_class), _MAX_CLASS_COUNT)
    width = _CLASS_NAME_WIDTH + len(inspection.domains) * _COLUMN_WIDTH
    height = _HEADER_HEIGHT + len(labels) * _ROW_HEIGHT
    sheet = Image.new("RGB", (width, height), "white")
    for domain_index, domain in enumerate(inspection.domains):
        left = _CLASS_NAME_WIDTH + domain_index * _COLUMN_WIDTH
        domain_name = domain.name[-_MAX_DOMAIN_NAME_LENGTH:]
        sheet.paste(render_caption(domain_name, _COLUMN_WIDTH, _HEADER_HEIGHT), (left, 0))
    for label_index, label in enumerate(labels):
        top = _HEADER_HEIGHT + label_index * _ROW_HEIGHT
        class_name = "(no class)" if label is None else str(label)
        sheet.paste(render_caption(class_name, _CLASS_NAME_WIDTH, _THUMBNAIL_SIZE), (0, top))
        for domain_index, domain in enumerate(inspection.domains):
            left = _CLASS_NAME_WIDTH + domain_index * _COLUMN_WIDTH
            for row in _sample_evenly(
                inspection.rows_by_class[label][domain_index], _IMAGES_PER_CELL
            ):
                thumbnail = Image.fromarray(decode_image(domain.items[row], _THUMBNAIL_SIZE))
                sheet.paste(thumbnail, (left, top))
                left += _THUMBNAIL_SIZE
    return sheet


def save_contact_sheet(inspection: Inspection, path: Path) -> None:
    """Writes a contact sheet.

    Args:
      inspection: The result of `inspect_domains`.
      path: The PNG file to write. Missing parent directories are created.
    """
    sheet = _render_contact_sheet(inspection)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Title", CONTACT_SHEET_TITLE)
    make_directory(path.parent)
    with write_atomically(path) as temp_path:
        sheet.save(temp_path, pnginfo=metadata, compress_level=1)

"""Renders result tables as terminal text, Markdown, LaTeX and CSV."""

import csv
import dataclasses
import io
from collections.abc import Callable, Sequence

from tabulate import tabulate

from ssl_da.experiments.tables import METRICS, Cell, Table
from ssl_da.utils import escaping

LEGEND = "Percent: mean ± standard deviation (seeds) [the paper's result, under its protocol]."
_MAX_COLUMNS = 16
_CSV_HEADER = ("table", "figure", "method", "task", "mean", "std", "seeds", "paper")
_CSV_DECIMALS = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TextFormat:
    """How a table is rendered in one markup language."""

    escape: Callable[[str], str]
    tabulate_format: str
    template: str
    legend: str = LEGEND
    # Labels contain user input and are always escaped. Only LaTeX needs escapes in numeric cells.
    escapes_numeric_cells: bool = False


_TEXT_FORMATS = {
    "terminal": _TextFormat(
        escape=escaping.sanitize_line, tabulate_format="simple", template="{caption}\n{body}"
    ),
    "markdown": _TextFormat(
        escape=escaping.escape_markdown,
        tabulate_format="github",
        template="**{caption}**\n\n{body}",
    ),
    "latex": _TextFormat(
        escape=escaping.escape_latex,
        tabulate_format="latex_raw",
        template="\\begin{{table}}\n\\caption{{{caption}}}\n{body}\n\\end{{table}}",
        legend=f"% {LEGEND}",
        escapes_numeric_cells=True,
    ),
}


def _format_cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    std = "" if cell.std is None else f" ± {cell.std:.1f}"
    paper_value = "" if cell.paper_value is None else f" [{cell.paper_value:.1f}]"
    return f"{cell.mean:.1f}{std} ({len(cell.values_by_seed)}){paper_value}"


def format_cells(table: Table) -> tuple[list[str], list[list[str]]]:
    """Converts a table to unescaped strings.

    Args:
      table: If it has more than 16 columns (CompCars has 870 tasks), only the mean is included.

    Returns:
      The header and the rows. The first column is the method label.
    """
    columns = table.columns
    column_titles = list(columns)
    if len(columns) > _MAX_COLUMNS:
        column_titles = [f"mean of {len(columns) - 1} tasks"]
        columns = columns[-1:]
    rows = [
        [row.label, *(_format_cell(row.cells.get(column)) for column in columns)]
        for row in table.rows
    ]
    return ["Method", *column_titles], rows


def _render_text_table(table: Table, text_format: _TextFormat) -> str:
    escape = text_format.escape
    header, rows = format_cells(table)
    escaped_rows = []
    for label, *cells in rows:
        if text_format.escapes_numeric_cells:
            cells = [escape(cell) for cell in cells]
        escaped_rows.append([escape(label), *cells])
    body = tabulate(
        escaped_rows,
        headers=[escape(title) for title in header],
        tablefmt=text_format.tabulate_format,
        disable_numparse=True,
    )
    caption = escape(f"{table.title}: {METRICS[table.metric_name].description}")
    return text_format.template.format(caption=caption, body=body)


def _render_csv(tables: Sequence[Table]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_CSV_HEADER)
    for table in tables:
        for row in table.rows:
            for task, cell in row.cells.items():
                names = (table.title, table.metric_name, row.label, task)
                escaped_names = [escaping.escape_spreadsheet_cell(name) for name in names]
                mean = round(cell.mean, _CSV_DECIMALS)
                std = None if cell.std is None else round(cell.std, _CSV_DECIMALS)
                seed_count = len(cell.values_by_seed)
                writer.writerow([*escaped_names, mean, std, seed_count, cell.paper_value])
    return buffer.getvalue().rstrip("\n")


def render_tables(tables: Sequence[Table], format_name: str) -> str:
    """Renders tables as one document.

    Args:
      tables: The tables, in output order.
      format_name: "terminal", "markdown", "latex" or "csv".

    Returns:
      The document, without a trailing newline. CSV has one line per table cell.
    """
    if format_name == "csv":
        return _render_csv(tables)
    text_format = _TEXT_FORMATS[format_name]
    blocks = [_render_text_table(table, text_format) for table in tables]
    return "\n\n".join([*blocks, text_format.legend])

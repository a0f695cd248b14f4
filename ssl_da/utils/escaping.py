"""Escapes user-supplied strings for spreadsheets, terminals, Markdown and LaTeX."""

import re

_FORMULA_START_PATTERN = re.compile(r"[=+\-@\t\r]")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")
# An underscore inside a word does not start emphasis, so it is not escaped.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Without braces, these would be parsed as arguments of a preceding line break.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def escape_spreadsheet_cell(cell: str, prefix: str = "'") -> str:
    """Prevents a spreadsheet from evaluating a CSV cell as a formula.

    Args:
      cell: The cell's text.
      prefix: The text to prepend. Use "./" for a path, so that it remains valid.

    Returns:
      `prefix + cell` if the cell starts like a formula and is not a number, otherwise `cell`.
    """
    if _FORMULA_START_PATTERN.match(cell) and not _NUMBER_PATTERN.fullmatch(cell):
        return prefix + cell
    return cell


def unescape_spreadsheet_cell(cell: str) -> str:
    """Removes the apostrophe that `escape_spreadsheet_cell` prepends."""
    return cell[1:] if cell and escape_spreadsheet_cell(cell[1:]) == cell else cell


def sanitize_line(text: str) -> str:
    """Replaces line breaks and terminal control characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_markdown(text: str) -> str:
    """Converts text to a single line that Markdown renders literally."""
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", sanitize_line(text))


def escape_latex(text: str) -> str:
    """Converts text to a single line that LaTeX renders literally."""
    return sanitize_line(text).translate(str.maketrans(_LATEX_ESCAPES))

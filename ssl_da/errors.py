"""The exception for invalid user input, and helpers that format its messages."""

import difflib
from collections.abc import Iterable

_MIN_SUGGESTION_SIMILARITY = 0.5
_MAX_LISTED_CHOICES = 20


class UserError(Exception):
    """Invalid user input. The command line prints the message without a traceback."""


def format_list(values: Iterable[object], limit: int = 8) -> str:
    """Formats values as a comma-separated list, such as "a, b and 3 more".

    Args:
      values: The values, which are converted with `str`.
      limit: The maximum number of values to include.

    Returns:
      The first `limit` values, followed by the number of omitted values if there are any.
    """
    strings = [str(value) for value in values]
    text = ", ".join(strings[:limit])
    if len(strings) > limit:
        text += f" and {len(strings) - limit} more"
    return text


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> UserError:
    """Creates the error for a name that is not one of the valid names.

    Args:
      kind: What the name identifies, such as "backbone".
      name: The invalid name.
      valid_names: The names that are accepted.

    Returns:
      An error that suggests the closest valid name. It also lists the valid names, unless there
      is a suggestion and the list is long.
    """
    choices = sorted(valid_names)
    suggestions = difflib.get_close_matches(name, choices, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY)
    message = f"Unknown {kind} '{name}'."
    if suggestions:
        message += f" Did you mean '{suggestions[0]}'?"
    if len(choices) <= _MAX_LISTED_CHOICES or not suggestions:
        message += f" Choose from: {', '.join(choices)}."
    return UserError(message)

"""Progress bars that appear only for long-running operations."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_TERMINAL_DELAY_SECONDS = 0.5
_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 30


def create_progress_bar(
    title: str, iterable: Iterable[Any] | None = None, total: int | None = None, unit: str = "image"
) -> tqdm:
    """Creates a progress bar on stderr, which refreshes less often if that is not a terminal.

    Args:
      title: The text before the bar.
      iterable: The iterable to wrap. If None, call `update` on the result.
      total: The expected number of iterations. Defaults to `len(iterable)`.
      unit: The name of one iteration.

    Returns:
      A bar that is cleared when it closes.
    """
    if sys.stderr.isatty():
        delay, interval = _TERMINAL_DELAY_SECONDS, _TERMINAL_INTERVAL_SECONDS
    else:
        delay = interval = _LOG_INTERVAL_SECONDS
    return tqdm(
        iterable, desc=title, total=total, leave=False, unit=unit, delay=delay, mininterval=interval
    )

"""Defers SIGTERM and SIGINT until the loop has saved a checkpoint."""

import signal
import threading
from typing import Any, Self

from ssl_da.runtime import distributed

_DEFERRED_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SIGNAL_EXIT_STATUS_OFFSET = 128


class SignalHandler:
    """A context manager that records signals. A second SIGINT interrupts immediately."""

    def __init__(self) -> None:
        self._received_signal = 0
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _DEFERRED_SIGNALS:
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[signal_number] = signal.signal(
                        signal_number, self._record_signal
                    )
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def get_pending_exception(self) -> BaseException | None:
        """Returns the exception to raise after saving, if any host has received a signal."""
        signal_number = max(distributed.all_gather_values(self._received_signal))
        if signal_number == signal.SIGINT:
            return KeyboardInterrupt()
        return SystemExit(_SIGNAL_EXIT_STATUS_OFFSET + signal_number) if signal_number else None

    def _record_signal(self, signal_number: int, _: object) -> None:
        if self._received_signal == signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received_signal = signal_number

"""Ctrl-C and SIGTERM ask training to checkpoint and stop. A second signal stops it at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

received: list[int] = []


@contextmanager
def deferred(on_signal: Callable[[], None]) -> Iterator[None]:
    """Put off the signal's effect until the block ends. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1:
            raise KeyboardInterrupt
        on_signal()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        first = received[:1]
        received.clear()
        if first:
            raise KeyboardInterrupt if first[0] == signal.SIGINT else SystemExit(128 + first[0])

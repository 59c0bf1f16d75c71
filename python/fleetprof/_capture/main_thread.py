"""Gets a little work done on the main thread when no step comes to do it in."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType

from .._patching.guard import guarded, guards_on_stack

# Hardly any program uses it, and by default it is ignored, so one that comes late does no harm.
_SIGNAL = signal.SIGURG

_callback: Callable[[], object] | None = None


def listen() -> None:
    """For the start of a traced step. Only the main thread can be interrupted, and only it may set a handler."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
        signal.signal(_SIGNAL, _on_signal)


def ask(callback: Callable[[], object]) -> None:
    """Try once to have the main thread run `callback`. In native code, it runs it when it returns, if ever."""
    global _callback
    thread = threading.main_thread()
    if thread.ident is not None and signal.getsignal(_SIGNAL) is _on_signal:
        _callback = callback
        signal.pthread_kill(thread.ident, _SIGNAL)


@guarded
def _on_signal(number: int, frame: FrameType | None) -> None:
    if _callback is not None and not guards_on_stack(frame):
        _callback()

"""Gets a little work done on the training thread when no step comes to do it in."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from . import _dynamo
from ._guard import guarded, guards_on_stack

# Hardly any program uses it, and by default it is ignored, so one that comes late does no harm.
_SIGNAL = signal.SIGURG
_MODULE_CALL_SECONDS = 0.05

_errand: Callable[[], object] | None = None


def listen() -> None:
    """For the start of a traced step. Only the main thread can be interrupted, and only it may set a handler."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
        signal.signal(_SIGNAL, _on_signal)


def ask(thread: threading.Thread, errand: Callable[[], object]) -> None:
    """Try once to have `thread` run `errand`. A thread in native code runs it when it returns, if ever."""
    global _errand
    if thread is not threading.main_thread():
        _ask_at_module_call(thread, errand)
    elif thread.ident is not None and signal.getsignal(_SIGNAL) is _on_signal:
        _errand = errand
        signal.pthread_kill(thread.ident, _SIGNAL)


@guarded
def _on_signal(number: int, frame: FrameType | None) -> None:
    if _errand is not None and not guards_on_stack(frame):
        _errand()


def _ask_at_module_call(thread: threading.Thread, errand: Callable[[], object]) -> None:
    """Hook PyTorch's modules for a moment, unless the job uses torch.compile, which would compile again."""
    modules = sys.modules.get("torch.nn.modules.module")
    dynamo = sys.modules.get("torch._dynamo.utils")
    if modules is None or (dynamo is not None and dynamo.counters.get("frames")):
        return

    def before_forward(*_: object) -> None:
        if threading.current_thread() is thread:
            errand()

    with modules.register_module_forward_pre_hook(_dynamo.untraced_hook(before_forward)):
        time.sleep(_MODULE_CALL_SECONDS)

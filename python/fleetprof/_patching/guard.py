"""The wall between our code and the job's.

Control passes from the job to this package only through `guarded`. That holds for callbacks, for the two halves of
each wrapper in `intercept`, for the public functions, and for our own threads.
"""

from __future__ import annotations

import functools
import logging
import os
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
T = TypeVar("T")

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

log = logging.getLogger("fleetprof")

# It gets the name of the function that failed, and the error.
FailureListener = Callable[[str, Exception], object]

_on_failure: FailureListener | None = None
# Dynamo's switch for the calling thread, once the job has loaded Dynamo.
_set_eval_frame: Callable[[object], object] | None = None


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """Turn a failure into None, one warning, and a loss in the capture under way.

    KeyboardInterrupt, SystemExit and whatever the job's signal handlers raise are the job's own, and pass.
    """
    name = getattr(function, "__qualname__", "a hook")
    has_warned = False

    @functools.wraps(function)
    def guard(*args: P.args, **kwargs: P.kwargs) -> T | None:
        nonlocal has_warned
        switch = _set_eval_frame
        compiler = None
        try:
            if switch is not None:
                compiler = switch(None)
            return function(*args, **kwargs)
        except Exception as error:
            is_the_jobs = False
            # The job's logging may be broken, or its stack too deep for one more call.
            try:
                is_the_jobs = is_from_signal_handler(error)
                if not is_the_jobs:
                    _report(name, error, warn=not has_warned)
                    has_warned = True
            except Exception:
                pass
            if is_the_jobs:
                raise
            return None
        finally:
            if switch is not None and compiler is not None:
                switch(compiler)

    # Dynamo does not inline a function with this mark.
    guard._torchdynamo_disable = True  # type: ignore[attr-defined]
    return guard


GUARD_CODE = guarded(print).__code__


def _report(name: str, error: Exception, warn: bool) -> None:
    if _on_failure is not None:
        _on_failure(name, error)
    if warn:
        log.warning("fleetprof: %s failed, and training goes on: %r", name, error)


def start_thread(target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=guarded(target), name="fleetprof", daemon=True)
    thread.start()
    return thread


def report_failures_to(listener: FailureListener) -> None:
    global _on_failure
    _on_failure = listener


def use_dynamo_switch(switch: Callable[[object], object]) -> None:
    global _set_eval_frame
    _set_eval_frame = switch


def is_from_signal_handler(error: BaseException) -> bool:
    """A handler runs on top of whatever it interrupts, and is known by getting that frame as an argument."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            continue
        values: list[Any] = list(frame.f_locals.values())
        values += [item for value in values if type(value) is tuple for item in value]
        if frame.f_back is not None and any(value is frame.f_back for value in values):
            return True
    return False


def guards_on_stack(frame: FrameType | None) -> int:
    """Above 0, the frame is in the midst of our code, and its thread may hold one of our locks."""
    count = 0
    while frame is not None:
        count += frame.f_code is GUARD_CODE
        frame = frame.f_back
    return count

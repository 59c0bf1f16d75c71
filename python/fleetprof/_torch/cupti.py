"""Decides whether CUPTI is detached after a capture.

Left attached, it slows every later kernel launch, and Kineto detaches it only if `TEARDOWN_CUPTI` is 1. But before
CUDA 12.6, attaching it again crashes a job that uses CUDA graphs.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

from .._agent.notes import Note
from .._patching.guard import guarded
from . import graphs

_VARIABLE = "TEARDOWN_CUPTI"
_SAFE_WITH_GRAPHS_SINCE = (12, 6)
# Kineto detaches on a thread of its own, at the job's next CUDA call, and a start in that time races with it.
_DETACH_SECONDS = 2.0
# By then that thread waits for the call.
_READY_TO_DETACH_SECONDS = 0.2


class Cupti:
    def __init__(self) -> None:
        # What we last set the variable to. Any other value is the job's own choice, and stays.
        self._our_value: str | None = None
        self._detached_at: float | None = None
        self._is_attached = False
        self._watches_exit = False

    def is_detaching(self) -> bool:
        return self._detached_at is not None and time.monotonic() - self._detached_at < _DETACH_SECONDS

    def may_attach(self) -> bool:
        return self._detached_at is None or not _would_crash_on_reattaching()

    def note_start(self) -> None:
        """Called on the training thread, once a profiler of CUDA runs."""
        if _cuda_version() is None:
            return
        self._is_attached = True
        self._set(detach=not _would_crash_on_reattaching())
        if not self._watches_exit:
            self._watches_exit = True
            # Exit handlers run last to first, so this comes before the hook's own stop.
            atexit.register(self._before_exit)

    def note_graphs(self) -> None:
        if self._our_value is not None and _would_crash_on_reattaching():
            self._set(detach=False)

    def keep_attached(self) -> None:
        """For a stop that the job's own profiler follows at once, or that no CUDA call will follow."""
        if self._is_attached:
            self._set(detach=False)

    def note_stop(self) -> list[Note]:
        was_attached, self._is_attached = self._is_attached, False
        if was_attached and os.environ.get(_VARIABLE) == "1":
            self._detached_at = time.monotonic()
        elif was_attached and _would_crash_on_reattaching():
            return [Note("cupti_stays_attached")]
        return []

    def _set(self, detach: bool) -> None:
        if os.environ.get(_VARIABLE) == self._our_value:
            self._our_value = os.environ[_VARIABLE] = "1" if detach else "0"

    @guarded
    def _before_exit(self) -> None:
        """A thread of Kineto's that still waits for a CUDA call would hold the exit up."""
        self.keep_attached()
        if self._detached_at is not None and not graphs.is_recording():
            time.sleep(max(self._detached_at + _READY_TO_DETACH_SECONDS - time.monotonic(), 0))
            sys.modules["torch"].cuda.current_stream().query()


def _cuda_version() -> tuple[int, ...] | None:
    """None under ROCm, which has no CUPTI."""
    version = sys.modules["torch"].version.cuda
    return tuple(map(int, version.split(".")[:2])) if version else None


def _would_crash_on_reattaching() -> bool:
    version = _cuda_version()
    # torch.compile sets this variable ahead of recording its graphs, where it knows of the same danger.
    uses_graphs = graphs.are_in_use or "DISABLE_CUPTI_LAZY_REINIT" in os.environ
    return uses_graphs and version is not None and version < _SAFE_WITH_GRAPHS_SINCE

"""Samples of the line of the user's code that the training thread is at. A side thread takes them during a capture."""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType
from typing import NamedTuple

from .._patching.guard import start_thread
from .._stack import frames, user_code
from .module_names import ModuleNames, Name

# The training thread stands still for some tens of microseconds at each sample.
_PERIOD_SECONDS = 0.01
# At this many, every other one is dropped and the period doubles, so that the samples still cover the whole capture.
_MAX_SAMPLES = 50_000


class Sample(NamedTuple):
    time_ns: int
    line: user_code.Line
    module: Name | None


class Sampler:
    """It samples the thread that made it."""

    def __init__(self, names: ModuleNames) -> None:
        # For a job whose modules are not timed.
        self.finds_modules = False
        self._names = names
        self.samples: list[Sample] = []
        self.dropped = 0
        self.native_thread = threading.get_native_id()
        self._thread = threading.get_ident()
        self._is_stopped = False

    def start(self) -> None:
        start_thread(self._run)

    def stop(self) -> None:
        self._is_stopped = True

    def _run(self) -> None:
        period = _PERIOD_SECONDS
        while True:
            time.sleep(period)
            if self._is_stopped:
                return
            self._take_sample()
            if len(self.samples) >= _MAX_SAMPLES:
                self.dropped += len(self.samples) // 2
                self.samples = self.samples[::2]
                period *= 2

    def _take_sample(self) -> None:
        now = time.time_ns()
        frame = frames.of_thread(self._thread)
        line = user_code.innermost_line(frame)
        if line is not None:
            # A model must be named before its parts.
            names = [self._names.of(module) for module in _modules(frame)] if self.finds_modules else []
            self.samples.append(Sample(now, line, names[-1] if names else None))


def _modules(frame: FrameType | None) -> list[object]:
    """Those whose calls are on the stack, outermost first."""
    base = sys.modules["torch"].nn.Module
    call = base._wrapped_call_impl.__code__
    modules = []
    while frame is not None:
        if frame.f_code is call and isinstance(module := frame.f_locals.get("self"), base):
            modules.append(module)
        frame = frame.f_back
    return modules[::-1]

"""Times on the device the calls in which a rank may wait for the others.

Under NCCL such a call only makes a stream wait. So an event goes on the training stream before it and after it, and the
two are read in a later step, once the device has passed them. Nothing here waits for the device.
"""

from __future__ import annotations

import sys
from typing import Any

# A step with more calls than this is not timed.
_MAX_CALLS = 512


class DeviceWaits:
    """Those of one step. It is made on the training thread as the step begins."""

    def __init__(self) -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream = self._cuda.current_stream()
        self._step_began = self._mark()
        self._calls: list[tuple[Any, Any]] = []
        self._entered: Any = None
        self.count = 0

    def has_begun_step(self) -> bool:
        """Whether the device has done all work of the steps before."""
        return bool(self._step_began.query())

    def is_idle(self) -> bool:
        return bool(self._stream.query())

    def enter(self) -> bool:
        """If true, `leave` must follow. A call on another stream runs beside the step's work, and is no wait."""
        if self._entered is not None or self._cuda.current_stream() != self._stream:
            return False
        self.count += 1
        if self.count <= _MAX_CALLS:
            self._entered = self._mark()
        return self._entered is not None

    def leave(self) -> None:
        entered, self._entered = self._entered, None
        if entered is not None:
            self._calls.append((entered, self._mark()))

    def can_be_read(self) -> bool:
        return not self._calls or bool(self._calls[-1][1].query())

    def total_ns(self) -> int | None:
        """None if no call was timed, or not all were."""
        if not self._calls or self.count > _MAX_CALLS:
            return None
        total_ms: float = sum(entered.elapsed_time(left) for entered, left in self._calls)
        return round(total_ms * 1e6)

    def _mark(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

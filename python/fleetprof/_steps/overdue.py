"""What the training thread is doing in a step that is overdue."""

from __future__ import annotations

from collections.abc import Callable

from .._agent.link import Header
from .._stack import frames
from .timer import Stall, timer

# Each framework that does not count its model's calls all the time has one. It is called at each heartbeat of an
# overdue step, and gives a number that rises when the job does any work on tensors. It falls when a capture ends.
work_gauges: list[Callable[[], int]] = []


class OverdueStep:
    def __init__(self, began: int) -> None:
        self.began = began
        self._stack: list[str] = []
        self._stack_since = 0
        self._saving_since = 0
        self._work: int | None = None

    def describe(self, now: int) -> Header:
        frame = frames.of_thread(timer.thread)
        stack = frames.as_text(frame)
        if stack != self._stack or not self._stack_since:
            self._stack = stack
            self._stack_since = now
        fields: Header = {"stack": stack, "still_ns": now - self._stack_since, "ended": frame is None}

        self._saving_since = (self._saving_since or now) if frames.is_saving(frame) else 0
        if self._saving_since:
            fields[Stall.SAVING.value] = max(now - self._saving_since, 1)

        # The step's own calls came before the first look.
        work = timer.model_calls + sum(gauge() for gauge in work_gauges)
        fields["evaluating"] = self._work is not None and work > self._work
        self._work = work

        if self._saving_since or fields["evaluating"]:
            timer.excused_step = self.began
        return fields

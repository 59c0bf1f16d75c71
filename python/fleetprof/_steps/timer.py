"""What the training thread notes of every step, with no session running: its length, and how long it waited.

All ranks of a synchronous job have the same step time, and the slow one waits least. So each framework's hook times
the calls in which this rank may wait for the others. Nothing here takes a lock or raises.
"""

from __future__ import annotations

import collections
import enum
from threading import get_ident, get_native_id
from time import monotonic_ns, process_time_ns, thread_time_ns
from typing import Any

from .._patching.intercept import Call, wrap

# Quicker steps are summed, which bounds the rate of summaries.
_LEAST_NS = 40_000_000
_MAX_SUMMARIES = 512
# The process's CPU clock costs more with each thread, so only this many calls of one summary read it.
_MAX_CLOCKED_CALLS = 4
# What other threads do between the calls is measured in one of this many steps.
_BACKGROUND_STEPS = 3


class Stall(enum.Enum):
    """What may hold the training thread for long in a job that is well. The value is its field in a heartbeat."""

    SAVING = "saving_ns"
    COMPILING = "compiling_ns"


# One or more steps in a row: the last one's number, their count, their end and their length; the time and the CPU time
# in the calls in which the rank may wait; and the time for saves, compiles and evaluations, which is no fault of it.
# A class with named fields would take several microseconds to make.
Summary = tuple[int, int, int, int, int, int, int]


class StepTimer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.summaries: collections.deque[Summary] = collections.deque()
        # Counts of steps: all that have ended, and those whose summaries no agent took in time.
        self.finished = self.dropped = 0
        # The step under way, and the thread that began it.
        self.number: int | None = None
        self.shared_number = memoryview(bytearray(8)).cast("Q")
        self.began = self.previous_ns = self.marker_ended = 0
        self.thread = self.native_thread = 0
        # When the call under way began, or 0, and whether it may compute as well as wait.
        self.entered = 0
        self.computes = False
        # The save or compile under way, and when it began.
        self.stall: tuple[Stall, int] | None = None
        self._excused = 0
        # When the step began that the heartbeat found saving or evaluating. What it takes beyond the usual is excused.
        self.excused_step = 0
        # Counts the calls of a model that the hooks have seen. In an overdue step they show that the job is at work.
        self.model_calls = 0
        # Off where a process that waits burns CPU time too.
        self.counts_cpu = False
        # Totals of the time between calls, and of the CPU time that other threads used in it.
        self.between_ns = self.background_ns = 0
        self._since = self._summed = self._in_calls = self._cpu_in_calls = self._clocked = 0
        self._cpu_at_entry = self._left = self._others_at_leaving = 0

    def begin_step(self, number: int) -> None:
        now = monotonic_ns()
        if self.number is None:
            self._since = now
            self._in_calls = self._cpu_in_calls = self._excused = 0
        else:
            self._end_step(self.number, now, _LEAST_NS)
        self.began = now
        self.number = number
        self.entered = 0
        self.shared_number[0] = number & 0xFFFF_FFFF_FFFF_FFFF
        if self.thread != get_ident():
            self.thread, self.native_thread = get_ident(), get_native_id()

    def end_last_step(self) -> None:
        """For a job that is exiting. A marked step has an end of its own, and may hold the wait for all before it."""
        marker_ended, self.marker_ended = self.marker_ended, 0
        if self.number is not None and marker_ended > self.began:
            self._end_step(self.number, marker_ended, 0)

    def _end_step(self, number: int, now: int, least_ns: int) -> None:
        self.finished += 1
        self._summed += 1
        if self.excused_step == self.began:
            self._excused = max(self._excused, now - self.began - self.previous_ns)
        self.previous_ns = now - self.began
        length = now - self._since
        if length < least_ns:
            return
        if len(self.summaries) < _MAX_SUMMARIES:
            summary = (number, self._summed, now, length, self._in_calls, self._cpu_in_calls, self._excused)
            self.summaries.append(summary)
        else:
            self.dropped += self._summed
        self._since = now
        self._summed = self._in_calls = self._cpu_in_calls = self._excused = self._clocked = 0

    def enter(self, computes: bool = False) -> bool:
        """If true, `leave` must follow. A call inside another, or inside a save or a compile, is part of that."""
        if self.entered or self.stall:
            return False
        self.entered = monotonic_ns()
        self.computes = computes
        self._cpu_at_entry = 0
        if computes and self.counts_cpu and self._clocked < _MAX_CLOCKED_CALLS:
            self._clocked += 1
            self._cpu_at_entry = process_time_ns()
            if self._left:
                self.between_ns += self.entered - self._left
                self.background_ns += self._cpu_at_entry - thread_time_ns() - self._others_at_leaving
                self._left = 0
        return True

    def leave(self) -> None:
        entered, self.entered = self.entered, 0
        if entered:
            now = monotonic_ns()
            self._in_calls += now - entered
            if self._cpu_at_entry:
                cpu = process_time_ns()
                self._cpu_in_calls += cpu - self._cpu_at_entry
                if self.finished % _BACKGROUND_STEPS == 0:
                    self._left = now
                    self._others_at_leaving = cpu - thread_time_ns()

    def begin_stall(self, stall: Stall) -> bool:
        """If true, `end_stall` must follow."""
        if self.stall:
            return False
        self.stall = (stall, monotonic_ns())
        return True

    def end_stall(self) -> None:
        stall, self.stall = self.stall, None
        if stall:
            self._excused += monotonic_ns() - stall[1]

    def leave_out(self, ns: int) -> None:
        """For the time that the step under way has lost to our own profiler's start or stop."""
        self._since += ns
        self.began += ns


timer = StepTimer()


def time_as_wait(owner: Any, name: str, computes: bool) -> None:
    """Count the training thread's time in a method as a wait. If it `computes` too, its CPU time is taken off."""

    def enter_wait(call: Call) -> None:
        call.state = get_ident() == timer.thread and timer.enter(computes)

    def leave_wait(call: Call) -> None:
        if call.state:
            timer.leave()

    wrap(owner, name, before=enter_wait, after=leave_wait)

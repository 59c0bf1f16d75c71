"""One capture by a framework's own profiler: when it starts and stops, and which steps it holds."""

from __future__ import annotations

import threading
import time

from .._agent.link import Header
from .._agent.notes import Note
from .._patching.guard import is_from_signal_handler, start_thread
from .._steps.timer import timer
from . import profiler_lock
from .capture import Capture
from .profiler_lock import ProfilerRun
from .tracer import Busy, Options, Payload, Tracer
from .usage import Usage

_MAX_PAYLOAD_BYTES = 1 << 30
# A capture by steps of a job that marks none records for this long.
_WINDOW_SECONDS = 5.0
# A job this young may still be compiling, and may mark its steps once it has some.
_YOUNG_SECONDS = 60.0
# Steps have ceased once one has taken both this long and this many times the one before. A profiler that ran on
# through an evaluation would fill the job's memory.
_CEASED_SECONDS = 120.0
_CEASED_STEPS = 10
# The same, while no step has shown how long one takes.
_FIRST_STEP_SECONDS = 1800.0
# A thread that alone can stop the profiler is asked this often, and its steps are sent without it after this long.
_ASK_SECONDS = 0.1
_UNANSWERED_SECONDS = 1.2
# Between two looks at the process's memory.
_USAGE_SECONDS = 0.02
# Between tries to start the profiler while our last run of it is still ending.
_RETRY_SECONDS = 0.005


class Recording:
    """The training thread only notes step boundaries. The recording's own thread does whatever takes time."""

    def __init__(self, capture: Capture, command: Header, tracer: Tracer, last_step: int | None, age: float) -> None:
        """`last_step` is the job's latest step, if it has marked any, and `age` the seconds since it began."""
        self._capture = capture
        self._tracer = tracer
        self._options = Options.of(command)
        self._wanted: int | None = command.get("steps")
        self._start_step: int | None = command.get("start_step")
        self._seconds: float | None = (command.get("duration_ms") or 0) / 1000 or None
        self._young_until = time.monotonic() + _YOUNG_SECONDS - age
        self._last_step = last_step
        # Guards what follows. The side thread never holds it while it starts, stops or sends.
        self._changed = threading.Condition()
        self._profiler: ProfilerRun | None = None
        self._steps: list[Header] = []
        self._open: Header | None = None
        # The function whose calls divide those steps, if nothing better does.
        self._repeated_call: str | None = None
        self._deadline = float("inf")
        self._stopping = self._ended = self._abandoned = False
        self._is_handed_over = False
        # Clear while the recording's thread may be inside the framework, where the end of Python would abort it.
        self._is_stopped = threading.Event()

    def start(self) -> None:
        if not self._capture.hold():
            self._ended = self._is_handed_over = True
            self._is_stopped.set()
            return
        try:
            start_thread(self._run)
        except RuntimeError as error:
            self._capture.lose(Note("thread_not_started", error=repr(error)))
            self._ended = True
            self._leave_capture()

    def begin_step(self, number: int, from_job: bool, repeated_call: str | None) -> None:
        if self._ended:
            return
        with self._changed:
            self._last_step = number
            self._repeated_call = repeated_call
            if self._open is not None:
                self._steps.append({**self._open, "end_ns": time.time_ns()})
                self._open = None
            enough = self._wanted and len(self._steps) >= self._wanted
            if enough or self._ended or self._stopping or time.monotonic() >= self._deadline:
                self._ended = True
                self._changed.notify_all()
                if self._profiler is not None:
                    self._profiler.pause(wait_for_device=True)
                return
            if self._profiler is None:
                self._changed.notify_all()
            if self._start_step is None or number >= self._start_step:
                self._trace_step(number, from_job)

    def end_marker(self) -> None:
        step = self._open
        if step is not None:
            step["end_ns"] = time.time_ns()

    def forget_steps(self) -> None:
        """For when the job turns to a better way of marking them."""
        with self._changed:
            if not self._ended:
                self._steps, self._open = [], None

    def stop(self) -> None:
        """End with the step that is under way."""
        with self._changed:
            self._stopping = True
            if self._open is None:
                self.end()

    def end(self, keep_open_step: bool = False) -> None:
        with self._changed:
            step, self._open = self._open, None
            if step is not None and (keep_open_step or "end_ns" in step):
                self._steps.append({"end_ns": time.time_ns(), **step})
            elif step is not None and not self._steps:
                self._steps.append({**step, "end_ns": time.time_ns()})
                self._capture.caveat(Note("step_cut_short", step=step["number"]))
            self._ended = True
            self._changed.notify_all()

    def abandon(self) -> None:
        """End, send nothing, and leave the capture open for whoever comes next."""
        self._abandoned = True
        self.end()

    def pause(self, wait_for_device: bool) -> None:
        """For a process that is ending, whose training thread may be the only one that can stop the profiler."""
        profiler = self._profiler
        if profiler is not None:
            profiler.pause(wait_for_device)

    def is_handed_over(self) -> bool:
        return self._is_handed_over

    def await_stop(self, seconds: float) -> None:
        self._is_stopped.wait(seconds)

    def _trace_step(self, number: int, from_job: bool) -> None:
        if self._profiler is None and self._tracer.starts_between_steps:
            self._profiler = self._start_profiler()
        if self._profiler is None:
            return
        if not self._steps:
            if self._seconds is not None:
                self._deadline = time.monotonic() + self._seconds
            if self._start_step is not None and number > self._start_step:
                self._capture.caveat(Note("started_late", step=number, wanted=self._start_step))
        self._open = {"number": number, "from_job": from_job, "start_ns": time.time_ns()}

    def _start_profiler(self) -> ProfilerRun | None:
        try:
            profiler = profiler_lock.start(self._tracer, self._options, self._evicted)
            if profiler is not None:
                self._capture.began.set()
            return profiler
        except Busy:
            self._capture.lose(Note("profiler_busy"))
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self._capture.lose(Note("profiler_not_started", framework=self._tracer.framework, error=repr(error)))
        self.end()
        return None

    def _await_profiler(self) -> ProfilerRun | None:
        while not self._ended:
            if (profiler := self._start_profiler()) is not None:
                return profiler
            time.sleep(_RETRY_SECONDS)
        return None

    def _evicted(self) -> None:
        with self._changed:
            if not self._ended:
                self._capture.lose(Note("profiler_taken_by_job"))
                self.end()

    def _run(self) -> None:
        profiler = None
        try:
            profiler = self._record()
            if not self._abandoned:
                self._capture.announce_hand_over()
            if profiler is not None and self._steps:
                self._tracer.await_queued_work()
            is_stopped = profiler is None or self._stop(profiler, _UNANSWERED_SECONDS)
            self._is_stopped.set()
            if profiler is not None and not self._abandoned:
                # An export may keep the GIL for seconds, which an exiting job must not spend on a frozen agent.
                self._capture.outbox.await_agent()
            if profiler is not None and not self._abandoned:
                self._send(profiler.encode() if is_stopped else self._steps_only())
        except Exception as error:
            self.end()
            self._capture.lose(Note("trace_not_sent", error=repr(error)))
        finally:
            self._leave_capture()
        if profiler is not None:
            self._stop(profiler, float("inf"))

    def _leave_capture(self) -> None:
        self._profiler = None
        self._is_stopped.set()
        if not self._abandoned:
            self._capture.stop()
        self._capture.release()
        self._is_handed_over = True

    def _stop(self, profiler: ProfilerRun, seconds: float) -> bool:
        """False if the profiler is bound to a thread that did not come to stop it in time."""
        deadline = time.monotonic() + seconds
        while not profiler.can_stop_here():
            if time.monotonic() > deadline:
                return False
            profiler.ask_to_pause()
            time.sleep(_ASK_SECONDS)
        profiler.stop()
        return True

    def _steps_only(self) -> Payload:
        self._capture.lose(Note("profiler_not_stopped"))
        return Payload(self._tracer.trace_of_steps(self._steps))

    def _await_end(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or self._profiler is not None)
        usage = Usage(self._tracer)
        while not self._ended:
            step = self._open
            usage.add_to(step)
            if step is not None:
                self._end_if_steps_ceased(step["number"])
            with self._changed:
                self._changed.wait_for(lambda: self._ended, _USAGE_SECONDS)

    def _end_if_steps_ceased(self, step: int) -> None:
        usual_seconds = timer.previous_ns / 1e9
        limit = max(_CEASED_SECONDS, _CEASED_STEPS * usual_seconds) if usual_seconds else _FIRST_STEP_SECONDS
        if time.monotonic_ns() - timer.began > limit * 1e9:
            self._capture.caveat(Note("steps_ceased", after_step=step, seconds=round(limit)))
            self.end()

    def _record(self) -> ProfilerRun | None:
        if not self._tracer.starts_between_steps:
            if self._last_step is None and (self._wanted or self._start_step is not None):
                window = self._record_unmarked()
                if self._last_step is None:
                    return window
                del window
            with self._changed:
                self._changed.wait_for(lambda: self._ended or self._is_due())
            self._profiler = self._await_profiler()
        self._await_end()
        return self._profiler

    def _is_due(self) -> bool:
        # A step early, because the job does not wait while the profiler starts.
        return self._start_step is None or (self._last_step is not None and self._last_step + 1 >= self._start_step)

    def _record_unmarked(self) -> ProfilerRun | None:
        """Record by time until a marker shows. A young job gets window after window, and the last counts."""
        seconds = self._seconds or _WINDOW_SECONDS
        kept = None
        while (profiler := self._await_profiler()) is not None:
            began = time.monotonic()
            with self._changed:
                cut_short = self._changed.wait_for(lambda: self._ended or self._last_step is not None, seconds)
            if kept is None or time.monotonic() - began > seconds / 2:
                kept = profiler
            profiler.stop()
            if cut_short or self._start_step is None or time.monotonic() >= self._young_until:
                break
        if kept is not None and self._last_step is None:
            self.end()
            self._capture.caveat(Note("no_steps_marked", window_ms=round(seconds * 1000)))
        return kept

    def _send(self, payload: Payload) -> None:
        for note in payload.caveats:
            self._capture.caveat(note)
        if self._repeated_call is not None and self._steps:
            self._capture.caveat(Note("steps_from_calls", function=self._repeated_call))
        for option in self._options.changed():
            if not self._tracer.honours(option):
                self._capture.caveat(Note("option_has_no_effect", framework=self._tracer.framework, option=option))
        size = len(payload.trace)
        if size > _MAX_PAYLOAD_BYTES:
            self._capture.lose(Note("trace_too_large", mebibytes=size >> 20, limit_gibibytes=_MAX_PAYLOAD_BYTES >> 30))
        else:
            self._capture.outbox.send(self._tracer.frame, payload.trace, steps=self._steps)

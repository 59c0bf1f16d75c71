"""One capture by a framework's own profiler: when it starts and stops, and which steps it holds."""

from __future__ import annotations

import threading
import time

from . import _slot
from ._capture import Capture
from ._guard import is_from_signal_handler, start_thread
from ._link import Header
from ._pulse import pulse
from ._tracer import Busy, Options, Tracer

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


class Recording:
    """The training thread only notes step boundaries. The recording's own thread does whatever takes time."""

    def __init__(self, capture: Capture, command: Header, tracer: Tracer, last_step: int | None, age: float) -> None:
        """`last_step` is the job's latest step, if it has marked any, and `age` the seconds since it began."""
        self._capture, self._tracer, self._options = capture, tracer, Options.of(command)
        self._wanted: int | None = command.get("steps")
        self._start_step: int | None = command.get("start_step")
        self._seconds: float | None = (command.get("duration_ms") or 0) / 1000 or None
        self._young_until = time.monotonic() + _YOUNG_SECONDS - age
        self._last_step = last_step
        # Guards what follows. The side thread never holds it while it starts, stops or sends.
        self._changed = threading.Condition()
        self._turn: _slot.Turn | None = None
        self._steps: list[Header] = []
        self._open: Header | None = None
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
            self._capture.lose(f"The hook could not start a thread: {error!r}.")
            self._ended = True
            self._leave_capture()

    def begin_step(self, number: int, from_job: bool) -> None:
        if self._ended:
            return
        with self._changed:
            self._last_step = number
            if self._open is not None:
                self._steps.append({**self._open, "end_ns": time.time_ns()})
                self._open = None
            enough = self._wanted and len(self._steps) >= self._wanted
            if enough or self._ended or self._stopping or time.monotonic() >= self._deadline:
                self._ended = True
                self._changed.notify_all()
                if self._turn is not None:
                    self._turn.pause(wait_for_device=True)
                return
            if self._turn is None:
                self._changed.notify_all()
            if self._start_step is None or number >= self._start_step:
                self._trace_step(number, from_job)

    def end_marker(self) -> None:
        """A step lasts until the next begins. If none does, it ended here."""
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
                self._capture.caveat(f"Step {step['number']} had not ended when the capture did, and is cut short.")
            self._ended = True
            self._changed.notify_all()

    def abandon(self) -> None:
        """End, send nothing, and leave the capture open for whoever comes next."""
        self._abandoned = True
        self.end()

    def pause(self, wait_for_device: bool) -> None:
        """For a process that is ending, whose training thread may be the only one that can stop the profiler."""
        turn = self._turn
        if turn is not None:
            turn.pause(wait_for_device)

    def is_handed_over(self) -> bool:
        return self._is_handed_over

    def await_stop(self, seconds: float) -> None:
        self._is_stopped.wait(seconds)

    def _trace_step(self, number: int, from_job: bool) -> None:
        if self._turn is None and self._tracer.starts_between_steps:
            self._turn = self._take_turn()
        if self._turn is None:
            return
        if not self._steps:
            if self._seconds is not None:
                self._deadline = time.monotonic() + self._seconds
            if self._start_step is not None and number > self._start_step:
                self._capture.caveat(f"Tracing began at step {number}, the first it could, not at {self._start_step}.")
        self._open = {"number": number, "from_job": from_job, "start_ns": time.time_ns()}

    def _take_turn(self) -> _slot.Turn | None:
        try:
            turn = _slot.take(self._tracer, self._options, self._evicted)
            if turn is not None:
                self._capture.began.set()
            return turn
        except Busy:
            self._capture.lose("The job's own profiler was running, so the hook left it alone. Capture again later.")
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self._capture.lose(f"The hook could not start the {self._tracer.framework} profiler: {error!r}.")
        self.end()
        return None

    def _await_turn(self) -> _slot.Turn | None:
        while not self._ended:
            if (turn := self._take_turn()) is not None:
                return turn
            time.sleep(0.005)
        return None

    def _evicted(self) -> None:
        with self._changed:
            if not self._ended:
                self._capture.lose("The job started its own profiler, so the hook stopped early to make way for it.")
                self.end()

    def _run(self) -> None:
        turn = None
        try:
            turn = self._record()
            if not self._abandoned:
                self._capture.announce_hand_over()
            is_stopped = turn is None or self._stop(turn, _UNANSWERED_SECONDS)
            self._is_stopped.set()
            if turn is not None and not self._abandoned:
                # An export may keep the GIL for seconds, which an exiting job must not spend on a frozen agent.
                self._capture.outbox.await_agent()
            if turn is not None and not self._abandoned:
                self._send(turn.encode() if is_stopped else self._steps_only())
        except Exception as error:
            self.end()
            self._capture.lose(f"The hook could not hand over its trace: {error!r}.")
        finally:
            self._leave_capture()
        if turn is not None:
            self._stop(turn, float("inf"))

    def _leave_capture(self) -> None:
        self._turn = None
        self._is_stopped.set()
        if not self._abandoned:
            self._capture.stop()
        self._capture.release()
        self._is_handed_over = True

    def _stop(self, turn: _slot.Turn, seconds: float) -> bool:
        """False if the profiler is bound to a thread that did not come to stop it in time."""
        deadline = time.monotonic() + seconds
        while not turn.can_stop_here():
            if time.monotonic() > deadline:
                return False
            turn.ask_to_pause()
            time.sleep(_ASK_SECONDS)
        turn.stop()
        return True

    def _steps_only(self) -> bytes:
        self._capture.lose(
            "The steps have no ops, because only the training thread can stop this profiler, and it did not answer. "
            "PyTorch 2.15 and later need no answer, at a host_tracer_level below 3."
        )
        return self._tracer.trace_of_steps(self._steps)

    def _await_end(self) -> None:
        with self._changed:
            while not self._changed.wait_for(lambda: self._ended, 1.0):
                step = self._open
                usual_seconds = pulse.previous_ns / 1e9
                limit = max(_CEASED_SECONDS, _CEASED_STEPS * usual_seconds) if usual_seconds else _FIRST_STEP_SECONDS
                if step is not None and time.monotonic_ns() - pulse.began > limit * 1e9:
                    self._capture.caveat(
                        f"No step began for {limit:.0f} s after step {step['number']}, so tracing ended."
                    )
                    self.end()

    def _record(self) -> _slot.Turn | None:
        if not self._tracer.starts_between_steps:
            if self._last_step is None and (self._wanted or self._start_step is not None):
                window = self._record_unmarked()
                if self._last_step is None:
                    return window
                del window
            with self._changed:
                self._changed.wait_for(lambda: self._ended or self._is_due())
            self._turn = self._await_turn()
        self._await_end()
        return self._turn

    def _is_due(self) -> bool:
        # A step early, because the job does not wait while the profiler starts.
        return self._start_step is None or (self._last_step is not None and self._last_step + 1 >= self._start_step)

    def _record_unmarked(self) -> _slot.Turn | None:
        """Record by time until a marker shows. A young job gets window after window, and the last counts."""
        seconds, kept = self._seconds or _WINDOW_SECONDS, None
        while (turn := self._await_turn()) is not None:
            began = time.monotonic()
            with self._changed:
                cut_short = self._changed.wait_for(lambda: self._ended or self._last_step is not None, seconds)
            if kept is None or time.monotonic() - began > seconds / 2:
                kept = turn
            turn.stop()
            if cut_short or self._start_step is None or time.monotonic() >= self._young_until:
                break
        if kept is not None and self._last_step is None:
            self.end()
            self._capture.caveat(
                f"The job marks no steps, so the hook traced a window of up to {seconds:g} s instead of counting them. "
                "Call fleetprof.step() at the top of the loop, or capture with --duration-ms."
            )
        return kept

    def _send(self, payload: bytes) -> None:
        for option in self._options.changed():
            if not self._tracer.honours(option):
                self._capture.caveat(f"The {self._tracer.framework} profiler has no {option}, so it had no effect.")
        if len(payload) > _MAX_PAYLOAD_BYTES:
            self._capture.lose(f"The trace has {len(payload) >> 20} MiB, and the limit is 1 GiB. Capture fewer steps.")
        else:
            self._capture.outbox.send(self._tracer.frame, payload, steps=self._steps)

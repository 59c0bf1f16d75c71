"""One capture by a framework's own profiler: when it starts and stops, and which steps it holds."""

from __future__ import annotations

import threading
import time

from . import _slot
from ._capture import Capture
from ._link import Header
from ._tracer import Busy, Options, Tracer

_MAX_PAYLOAD_BYTES = 1 << 30
# A capture by steps of a job that marks none records for this long.
_WINDOW_SECONDS = 5.0
# A job this young may still be compiling, and may mark its steps once it has some.
_YOUNG_SECONDS = 60.0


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
        self._thread = threading.Thread(target=self._run, name="fleetprof", daemon=True)

    def start(self) -> None:
        if self._capture.hold():
            self._thread.start()
        else:
            self._ended = True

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
                    self._turn.pause()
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

    def finish(self, seconds: float) -> None:
        """Wait for the trace to be sent. For a process that is exiting."""
        turn = self._turn
        if turn is not None:
            turn.pause()
        if self._thread.is_alive():
            self._thread.join(seconds)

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
            return _slot.take(self._tracer, self._options, self._evicted)
        except Busy:
            self._capture.lose("The job's own profiler was running, so the hook left it alone. Capture again later.")
        except Exception as error:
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
        try:
            turn = self._record()
            if turn is not None and not self._abandoned:
                self._send(turn)
        except Exception as error:
            self.end()
            self._capture.lose(f"The hook could not hand over its trace: {error!r}.")
        finally:
            self._turn = None
            if not self._abandoned:
                self._capture.stop()
            self._capture.release()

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
        with self._changed:
            self._changed.wait_for(lambda: self._ended)
        if self._turn is not None:
            self._turn.unwanted = True
            while not self._turn.can_stop_here():
                time.sleep(0.01)
            self._turn.stop()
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

    def _send(self, turn: _slot.Turn) -> None:
        for option in self._options.changed():
            if not self._tracer.honours(option):
                self._capture.caveat(f"The {self._tracer.framework} profiler has no {option}, so it had no effect.")
        payload = turn.encode()
        if len(payload) > _MAX_PAYLOAD_BYTES:
            self._capture.lose(f"The trace has {len(payload) >> 20} MiB, and the limit is 1 GiB. Capture fewer steps.")
        else:
            self._capture.send(self._tracer.frame, payload, **({"steps": self._steps} if self._steps else {}))

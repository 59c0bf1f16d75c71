"""Starts and stops captures at the agent's command, and passes the job's steps to the one under way."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from .._agent.link import Header, Link
from .._agent.notes import Note
from .._patching.guard import guarded, start_thread
from .._steps.heartbeat import Heartbeat
from .._steps.timer import timer
from . import main_thread, profiler_lock
from .call_steps import CallSteps
from .capture import Capture
from .recording import Recording
from .tracer import Tracer

# After a stop, a step that is under way gets this long to make its next call.
_QUIET_SECONDS = 1.0
# If that step hangs, the aggregator must hear of it before it hears that the capture is done.
_HEARTBEAT_AFTER_STOP_SECONDS = 0.4
# Only an agent can end a timed capture, so with none, tracing goes on for this long.
_TRACE_ALONE_SECONDS = 10.0
# A trace takes the job's memory, so it waits this long for the next agent.
_KEEP_TRACE_SECONDS = 120.0


class Controller:
    def __init__(self, link: Link, heartbeat: Heartbeat) -> None:
        self.capture: Capture | None = None
        # Session.run is traced call by call, through `call_steps`. Every other framework has a tracer.
        self.tracer: Tracer | None = None
        self.call_steps = CallSteps(lambda: self.capture if self.tracer is None else None, self._begin_call_step)
        self.recording: Recording | None = None
        self.last_step: int | None = None
        self.job_marks_steps = False
        self._repeated_call: str | None = None
        self.on_start: Callable[[Capture], object] = lambda capture: None
        self._link = link
        self._heartbeat = heartbeat
        # It stays when the capture is dropped, so that no agent starts this process twice in one session.
        self._latest_capture: Capture | None = None
        self._command: Header = {}
        self._tracer_since = time.monotonic()
        # Guards a change of capture or tracer. It is never held across a wait.
        self._lock = threading.RLock()
        link.on_command = guarded(self._obey)
        link.describe_capture = self._describe_capture

    def use(self, tracer: Tracer | None) -> None:
        with self._lock:
            if tracer is not self.tracer:
                self.tracer = tracer
                self._tracer_since = time.monotonic()
                if not self.job_marks_steps:
                    self.last_step = None
                self._record()

    def drop_tracer(self) -> Recording | None:
        """No profiler starts after this. Gives the recording under way, for the caller to end."""
        with self._lock:
            self.tracer = None
            return self.recording

    def restart_steps(self, repeated_call: str | None) -> None:
        """Steps are divided in another way from now on: by the calls of a function of this name, or by a better one."""
        self._repeated_call = repeated_call
        if self.recording is not None:
            self.recording.forget_steps()

    def begin_step(self, number: int, from_job: bool) -> None:
        timer.begin_step(number)
        self.last_step = number
        if self._latest_capture is not None:
            profiler_lock.pause_if_unwanted()
        capture, recording = self.capture, self.recording
        if capture is not None and not capture.finished.is_set():
            began = time.monotonic_ns()
            main_thread.listen()
            if recording is not None:
                recording.begin_step(number, from_job, self._repeated_call)
            timer.leave_out(time.monotonic_ns() - began)
        peers = self._heartbeat.peers
        if peers is not None:
            peers.begin_step(number)

    def end_marker(self) -> None:
        """A step lasts until the next begins. If none does, it ended here."""
        timer.marker_ended = time.monotonic_ns()
        recording = self.recording
        if recording is not None:
            recording.end_marker()

    def end(self, capture: Capture | None) -> None:
        """For a capture whose last step no next one will end."""
        if capture is not None:
            capture.stop()
            self.call_steps.close_all(capture)

    def _begin_call_step(self, number: int) -> None:
        if self.tracer is None:
            timer.begin_step(number)
            capture = self.capture
            if capture is not None and not capture.finished.is_set():
                main_thread.listen()

    def _record(self) -> None:
        """Start the current tracer on the current capture, in place of any earlier pair."""
        earlier, self.recording = self.recording, None
        if earlier is not None:
            earlier.abandon()
        if self.capture is not None and self.tracer is not None:
            age = time.monotonic() - self._tracer_since
            self.recording = Recording(self.capture, self._command, self.tracer, self.last_step, age)
            self.recording.start()

    def _describe_capture(self) -> Header | None:
        return None if self._latest_capture is None else self._latest_capture.outbox.describe()

    def _obey(self, command: Header | None) -> None:
        capture = self.capture
        if command is None:
            self._lose_agent()
        elif capture is None or capture.session != command.get("session"):
            if command["type"] == "start":
                self._start(command)
        elif command["type"] == "start":
            connection_number = self._link.connection_number
            self._link.later(lambda: capture.outbox.send_again(connection_number))
        elif command["type"] == "stop":
            capture.announce_hand_over()
            self._stop(capture)
        elif command["type"] == "received":
            capture.outbox.keep_nothing()

    def _start(self, command: Header) -> None:
        capture = self._latest_capture = Capture(self._link, command)
        capture.outbox.on_stranded = lambda: start_thread(lambda: self._await_next_agent(capture))
        # So that a capture which fails at once is not done before it is armed.
        capture.hold()
        self._replace_capture(capture, command)
        capture.outbox.send("armed")
        capture.release()
        self.on_start(capture)

    def _stop(self, capture: Capture) -> None:
        with self._lock:
            recording = self.recording if self.capture is capture else None
        capture.stop()
        if recording is not None:
            recording.stop()
        start_thread(lambda: self._end_when_quiet(capture, recording))

    def _end_when_quiet(self, capture: Capture, recording: Recording | None) -> None:
        time.sleep(_HEARTBEAT_AFTER_STOP_SECONDS)
        self._link.later(self._heartbeat.beat)
        time.sleep(_QUIET_SECONDS - _HEARTBEAT_AFTER_STOP_SECONDS)
        if recording is not None:
            recording.end()
        self.end(capture)

    def _replace_capture(self, following: Capture | None, command: Header) -> None:
        with self._lock:
            earlier, self.capture = self.capture, following
            self._command = command
            self._record()
        if earlier is not None:
            earlier.outbox.keep_nothing()
        self.end(earlier)

    def _lose_agent(self) -> None:
        capture = self.capture
        if capture is None or self.recording is None or not capture.outbox.strand():
            self._replace_capture(None, {})

    def _await_next_agent(self, capture: Capture) -> None:
        if capture.outbox.await_taker(_TRACE_ALONE_SECONDS):
            return
        if not capture.counts_steps:
            capture.caveat(Note("agent_gone", waited_ms=round(_TRACE_ALONE_SECONDS * 1000)))
            self._stop(capture)
        if capture.outbox.await_taker(_KEEP_TRACE_SECONDS - _TRACE_ALONE_SECONDS):
            return
        with self._lock:
            if self.capture is capture:
                self._replace_capture(None, {})

"""Ends the capture under way when the process ends, and waits a bounded time for the agent to take it."""

from __future__ import annotations

import threading
import time

from .._agent.link import FROZEN_SECONDS, Link
from .._agent.notes import Note
from .._agent.stand_in import StandIn
from .._capture.controller import Controller
from .._capture.recording import Recording
from .._steps.heartbeat import Heartbeat
from .termination import Termination

# The most that an exit waits for a profiler to stop, and for a large trace to reach an agent that keeps reading.
_EXIT_SECONDS = 120.0
# With no capture, an exit waits only for the last heartbeat to go.
_LAST_HEARTBEAT_SECONDS = 0.1


class Shutdown:
    def __init__(self, link: Link, heartbeat: Heartbeat, controller: Controller, stand_in: StandIn) -> None:
        self._link = link
        self._heartbeat = heartbeat
        self._controller = controller
        self._stand_in = stand_in
        self.termination = Termination(self._end_abruptly)
        controller.on_start = self.termination.protect

    def exit(self) -> None:
        began = time.monotonic()
        try:
            # What follows the last optimizer step is no step, but what follows the last fleetprof.step() is.
            recording = self._end_recording(keep_open_step=self._controller.job_marks_steps)
            if recording is not None:
                recording.pause(wait_for_device=True)
            self._hand_over(recording, began, _EXIT_SECONDS)
            if recording is not None:
                recording.await_stop(_EXIT_SECONDS)
            self._link.complain_if_never_attached()
            self._stand_in.dismiss(FROZEN_SECONDS)
        finally:
            self.termination.close()

    def _end_abruptly(self, cause: str, seconds: float) -> None:
        began = time.monotonic()
        capture = self._controller.capture
        if capture is not None:
            capture.caveat(Note("process_ended", cause=cause))
        recording = self._end_recording(keep_open_step=False)
        if recording is not None:
            recording.pause(wait_for_device=False)
        self._hand_over(recording, began, seconds)

    def _end_recording(self, keep_open_step: bool) -> Recording | None:
        self._heartbeat.end()
        # A profiler that started from here on would still be running when the interpreter goes.
        recording = self._controller.drop_tracer()
        if recording is not None:
            recording.end(keep_open_step)
            # A profiler may keep the GIL while it stops. If the last heartbeat is out by then, that time shows whether
            # the agent reads.
            self._link.flushed().wait(_LAST_HEARTBEAT_SECONDS)
        return recording

    def _hand_over(self, recording: Recording | None, began: float, seconds: float) -> None:
        capture = self._controller.capture
        is_capturing = capture is not None and (not capture.finished.is_set() or capture.outbox.is_stranded())
        self._controller.end(capture)
        flushed: threading.Event | None = None

        def is_done() -> bool:
            nonlocal flushed
            is_flushed = flushed is not None and flushed.is_set()
            stranded_at = None if capture is None else capture.outbox.stranded_at
            if stranded_at is not None:
                flushed = None
                return time.monotonic() - max(began, stranded_at) > FROZEN_SECONDS
            if flushed is None and (recording is None or recording.is_handed_over()):
                flushed = self._link.flushed()
            return is_flushed

        self._link.wait_until(is_done, began, seconds if is_capturing else _LAST_HEARTBEAT_SECONDS)

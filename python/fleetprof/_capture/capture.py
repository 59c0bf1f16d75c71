"""This process's part in one session: which steps to trace, and when it is done."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from .._agent.link import MAX_WAITING_BYTES, Header, Link
from .._agent.notes import Note
from .._agent.outbox import Outbox

_MAX_NOTES = 20


class Capture:
    """Its lock is never held across a wait, so the training thread may take it."""

    def __init__(self, link: Link, command: Header) -> None:
        self.session: str = command["session"]
        self.outbox = Outbox(link, self.session, command["worker"])
        self.counts_steps = bool(command.get("steps"))
        # What each framework's hook has sent in this session. Only the link's thread uses it.
        self.sent: dict[object, Any] = {}
        # Set once there is something to lose, and once the agent has been sent all of it. The end sets both.
        self.began = threading.Event()
        self.finished = threading.Event()
        self._link = link
        self._steps_left: float = command.get("steps") or float("inf")
        self._start_step: int | None = command.get("start_step")
        self._duration_ms: int | None = command.get("duration_ms")
        self._ends_at = float("inf")
        self._lock = threading.RLock()
        self._holds = 0
        self._stopping = False
        self._done = False
        self._dropped_runs = 0
        # Each with the type of its frame.
        self._notes: list[tuple[str, Note]] = []

    def begin_step(self, number: int) -> bool:
        """Whether to trace this step. If so, `release` must follow at its end."""
        with self._lock:
            if self._start_step is not None and number < self._start_step:
                return False
            if self._duration_ms is not None:
                self._ends_at = time.monotonic() + self._duration_ms / 1000
                self._duration_ms = None
            if self._stopping or self._steps_left <= 0 or time.monotonic() >= self._ends_at:
                self.stop()
                return False
            self._steps_left -= 1
            self._holds += 1
            self.began.set()
            return True

    def hold(self) -> bool:
        """Keep the capture open until `release`. False if it is done already."""
        with self._lock:
            self._holds += not self._done
            return not self._done

    def release(self) -> None:
        with self._lock:
            self._holds -= 1
            if self._stopping or self._steps_left <= 0 or time.monotonic() >= self._ends_at:
                self.stop()

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            if self._holds == 0 and not self._done:
                self._done = True
                self._link.later(self._send_done)

    def announce_hand_over(self) -> None:
        """A framework may take minutes to write its trace, and the session waits only if it knows of that."""
        self._link.later(lambda: self.outbox.send("handing_over"))

    def submit(self, work: Callable[[], object], size: int) -> None:
        """Run `work`, which holds `size` bytes of trace, on the link's thread. If it cannot run, that is a loss."""

        # Calls are traced one by one and without end, so they cannot all be kept for another agent.
        self.outbox.keep_nothing()

        def attempt() -> None:
            try:
                work()
            except Exception as error:
                self.lose(Note("step_not_sent", error=repr(error)))

        if not self._link.later(attempt, size):
            with self._lock:
                self._dropped_runs += 1

    def lose(self, note: Note) -> None:
        """Say what is missing from the trace."""
        self._add_note("loss", note)

    def caveat(self, note: Note) -> None:
        self._add_note("caveat", note)

    def _add_note(self, frame: str, note: Note) -> None:
        with self._lock:
            if len(self._notes) < _MAX_NOTES and (frame, note) not in self._notes:
                self._notes.append((frame, note))

    def _send_done(self) -> None:
        if self._dropped_runs:
            self.lose(Note("calls_dropped", calls=self._dropped_runs, waiting_mebibytes=MAX_WAITING_BYTES >> 20))
        for frame, note in list(self._notes):
            self.outbox.send(frame, value=note.value(), text=note.fallback_text())
        self.outbox.send("done")
        self.sent.clear()
        self.finished.set()
        self.began.set()

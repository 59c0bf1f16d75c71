"""Divides into steps the calls of a job that is traced call by call, as `Session.run` is."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from .capture import Capture

Names = frozenset[Hashable]


@dataclass(eq=False)
class Step:
    number: int
    from_job: bool
    # The capture that traces it, if one does.
    capture: Capture | None = None
    # What its calls have asked for so far, and what its latest did.
    names: set[Hashable] = field(default_factory=set)
    last_call: Names | None = None
    # The last call of the step before, which tells the end of this one without waiting for the next.
    closing_call: Names | None = None


class CallSteps:
    """Unless the job marks its steps, a new one starts when a thread asks again for something it has asked for."""

    _MAX_NAMES = 10_000

    def __init__(self, current_capture: Callable[[], Capture | None], on_unmarked_step: Callable[[int], None]) -> None:
        self._current_capture = current_capture
        self._on_unmarked_step = on_unmarked_step
        self._count = itertools.count()
        self._thread = threading.local()
        self._marked: Step | None = None
        self._open: dict[Step, Capture] = {}

    def mark(self, number: int | None) -> None:
        counted = next(self._count)
        for step in list(self._open):
            self._close(step)
        self._marked = self._begin(counted if number is None else number, from_job=number is not None)

    def before_call(self, names: Names) -> Step:
        if self._marked is not None:
            return self._marked
        step: Step | None = getattr(self._thread, "step", None)
        if step is None or not names.isdisjoint(step.names) or len(step.names) > self._MAX_NAMES:
            closing_call = step.last_call if step else None
            if step:
                self._close(step)
            step = self._thread.step = self._begin(next(self._count), from_job=False)
            step.closing_call = closing_call
            self._on_unmarked_step(step.number)
        step.names.update(names)
        step.last_call = names
        return step

    def after_call(self, step: Step) -> None:
        if step.closing_call is not None and step.last_call == step.closing_call:
            self._close(step)

    def close_all(self, capture: Capture) -> None:
        """For a job that has gone quiet, whose last step no next one will end."""
        for step, holder in list(self._open.items()):
            if holder is capture:
                self._close(step)

    def _begin(self, number: int, from_job: bool) -> Step:
        capture = self._current_capture()
        step = Step(number, from_job)
        if capture is not None and capture.begin_step(number):
            step.capture = self._open[step] = capture
        return step

    def _close(self, step: Step) -> None:
        capture = self._open.pop(step, None)
        if capture is not None:
            capture.release()

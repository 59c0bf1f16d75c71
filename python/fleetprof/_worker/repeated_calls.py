"""Turns the calls that a loop repeats into step boundaries, for as long as the job shows no better ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from threading import get_ident

from .._capture.tracer import Tracer
from .._steps.repeats import Function, Repeats
from .._steps.timer import timer
from .attachment import current
from .hook import Hook, StepSource


class RepeatedCalls:
    def __init__(self, tracer: Tracer, attach: Callable[[], Hook | None] = current) -> None:
        """`attach` gives the hook once a function has repeated."""
        self._tracer = tracer
        self._attach = attach
        self._repeats = Repeats(self._restart)

    @property
    def steps(self) -> int:
        return self._repeats.steps

    def note(self, key: Hashable, describe: Callable[[], Function | None]) -> bool:
        """For each call at the top of a loop. Whether it was a step."""
        thread = get_ident()
        if thread == timer.thread:
            timer.model_calls += 1
        hook = current()
        if hook is not None and not hook.takes_repeated_calls:
            return False
        if not self._repeats.is_step((thread, key), describe):
            return False
        hook = self._attach()
        if hook is not None:
            hook.begin_step(StepSource.REPEATED_CALLS, self._tracer, self.steps)
        return True

    def _restart(self, name: str) -> None:
        hook = self._attach()
        if hook is not None:
            hook.restart_steps(StepSource.REPEATED_CALLS, self._tracer, name)

"""What the frameworks' hooks talk to. They tell it who this process is, and when a step begins."""

from __future__ import annotations

import enum
import itertools
import threading

from .._agent.link import Header, Link
from .._agent.stand_in import StandIn
from .._capture.controller import Controller
from .._capture.tracer import Claim, Tracer
from .._exit.shutdown import Shutdown
from .._steps.heartbeat import Heartbeat
from . import identity


class StepSource(enum.IntEnum):
    """Ways to find steps. Only the best one that the job has shown counts."""

    NONE = 0
    REPEATED_CALLS = 1
    OPTIMIZER = 2
    KERAS = 3
    MARKERS = 4
    FLEETPROF_STEP = 5


class Hook:
    def __init__(self, state_dir: str) -> None:
        self.claim = Claim.NONE
        self._set_source(StepSource.NONE)
        # What is known of this process beyond its environment.
        self._told = identity.of_command()
        self._identifying = threading.RLock()
        self.link = Link(state_dir, identity.of_process(self._told))
        self.heartbeat = Heartbeat(self.link)
        self.controller = Controller(self.link, self.heartbeat)
        self.call_steps = self.controller.call_steps
        self.stand_in = StandIn()
        self.shutdown = Shutdown(self.link, self.heartbeat, self.controller, self.stand_in)
        self._marks = itertools.count()

    def start(self) -> None:
        self.stand_in.start_if_wanted(self.link.state_dir, self.link.identity["rank"])
        self.link.start()
        self.heartbeat.start()

    def identify(self, told: Header) -> None:
        """The environment is read again too, since jobs set it as they start."""
        with self._identifying:
            self._told.update(told)
            self.link.identify(identity.of_process(self._told))

    def use(self, claim: Claim, tracer: Tracer | None, told: Header) -> None:
        """Make this the framework that is traced. With no tracer, it is traced call by call."""
        self.identify(told)
        self.claim = claim
        if tracer is not self.controller.tracer and not self.controller.job_marks_steps:
            self._set_source(StepSource.NONE)
        self.controller.use(tracer)

    def mark_step(self, number: int | None) -> None:
        """For `fleetprof.step()`."""
        if not self.controller.job_marks_steps:
            self._adopt(StepSource.FLEETPROF_STEP)
            self.controller.job_marks_steps = True
        self.call_steps.mark(number)
        counted = next(self._marks)
        self.controller.begin_step(counted if number is None else number, from_job=number is not None)

    def _takes_steps(self, source: StepSource, tracer: Tracer | None) -> bool:
        """Whether steps that this framework finds in this way count."""
        return source >= self.step_source and tracer is not None and tracer is self.controller.tracer

    def begin_step(self, source: StepSource, tracer: Tracer | None, number: int) -> None:
        if source is not self.step_source and self._takes_steps(source, tracer):
            self._adopt(source)
        if source is self.step_source and tracer is self.controller.tracer:
            self.controller.begin_step(number, self._has_markers)

    def restart_steps(self, source: StepSource, tracer: Tracer, repeated_call: str | None = None) -> None:
        """For when this way of finding steps divides them otherwise from now on."""
        if self._takes_steps(source, tracer):
            self._adopt(source, repeated_call)

    def end_marker(self) -> None:
        if self._has_markers:
            self.controller.end_marker()

    def _adopt(self, source: StepSource, repeated_call: str | None = None) -> None:
        self._set_source(source)
        self.controller.restart_steps(repeated_call)

    def _set_source(self, source: StepSource) -> None:
        self.step_source = source
        # Each step needs these two, and looking up an enum's member takes microseconds.
        self._has_markers = source is StepSource.MARKERS
        self.takes_repeated_calls = source <= StepSource.REPEATED_CALLS

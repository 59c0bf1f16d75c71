"""What the frameworks' hooks talk to. They tell it who this process is, and when a step begins."""

from __future__ import annotations

import itertools
import threading

from .._agent.link import Header, Link
from .._capture.controller import Controller
from .._capture.tracer import Claim, Tracer
from .._exit.shutdown import Shutdown
from .._steps.heartbeat import Heartbeat
from . import identity


class Hook:
    def __init__(self, state_dir: str) -> None:
        self.claim = Claim.NONE
        # What is known of this process beyond its environment.
        self._told = identity.of_command()
        self._identifying = threading.RLock()
        self.link = Link(state_dir, identity.of_process(self._told))
        self.heartbeat = Heartbeat(self.link)
        self.controller = Controller(self.link, self.heartbeat)
        self.call_steps = self.controller.call_steps
        self.shutdown = Shutdown(self.link, self.heartbeat, self.controller)
        self._marks = itertools.count()

    def start(self) -> None:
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
        self.controller.use(tracer)

    def mark_step(self, number: int | None) -> None:
        """For `fleetprof.step()`, which overrides the framework's steps from its first call on."""
        self.controller.prefer_job_marks()
        self.call_steps.mark(number)
        counted = next(self._marks)
        self.controller.begin_step(counted if number is None else number, from_job=number is not None)

    def framework_step(self, tracer: Tracer, number: int, from_job: bool) -> None:
        controller = self.controller
        if tracer is controller.tracer and not controller.job_marks_steps:
            controller.begin_step(number, from_job)

    def end_marker(self) -> None:
        recording = self.controller.recording
        if recording is not None and not self.controller.job_marks_steps:
            recording.end_marker()

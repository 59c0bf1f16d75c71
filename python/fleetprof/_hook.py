"""The one hook of this process: it joins the agent's commands to the job's steps."""

from __future__ import annotations

import atexit
import itertools
import operator
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Optional

from . import _identity, _jax, _slot, _tf1, _tf2, _torch, _training_thread
from ._capture import Capture
from ._guard import guarded, report_failures_to, start_thread
from ._heartbeat import Heartbeat
from ._link import FROZEN_SECONDS, Header, Link, default_state_dir
from ._pulse import pulse
from ._recording import Recording
from ._steps import Steps
from ._termination import Termination
from ._tracer import Claim, Tracer

# After a stop, a step that is under way gets this long to make its next call.
_QUIET_SECONDS = 1.0
# The most that an exit waits for a profiler to stop, and for a large trace to reach an agent that keeps reading.
_EXIT_SECONDS = 120.0
_LAST_BEAT_SECONDS = 0.1
# Only an agent can end a timed capture, so with none, tracing goes on for this long.
_TRACE_ALONE_SECONDS = 10.0
# A trace takes the job's memory, so it waits this long for the next agent.
_KEEP_TRACE_SECONDS = 120.0

HookSource = Callable[[Claim, Optional[Tracer], Callable[[], Header]], Optional["Hook"]]


class Hook:
    def __init__(self, state_dir: str) -> None:
        self.capture: Capture | None = None
        self.claim = Claim.NONE
        # Session.run is traced call by call, through `steps`. Every other framework has a tracer.
        self.steps = Steps(lambda: self.capture if self._tracer is None else None, self._session_step)
        self.link = Link(state_dir, _identity.of_process({}), self._obey)
        self.link.describe_capture = self._describe_capture
        self.termination = Termination(self._end_abruptly)
        # Gives PyTorch's default group, as of the last step.
        self.process_group: Callable[[], object] = lambda: None
        # What frameworks have said of who this process is.
        self._told: Header = {}
        self._heartbeat = Heartbeat(self.link)
        self._tracer: Tracer | None = None
        self._recording: Recording | None = None
        # It stays when the capture is dropped, so that no agent starts this process twice in one session.
        self._latest_capture: Capture | None = None
        self._command: Header = {}
        self._last_step: int | None = None
        self._job_marks = False
        self._marks = itertools.count()
        self._since = time.monotonic()
        # Guards a change of capture or tracer. It is never held across a wait.
        self._lock = threading.RLock()

    def start(self) -> None:
        self.link.start()
        self._heartbeat.start()

    def identify(self, told: Header) -> None:
        """The environment is read again too, since jobs set it as they start."""
        with self._lock:
            self._told.update(told)
            self.link.identify(_identity.of_process(self._told))

    def use(self, claim: Claim, tracer: Tracer | None, identity: Header) -> None:
        self.identify({**identity, "framework": "tensorflow" if tracer is None else tracer.framework})
        with self._lock:
            self.claim = claim
            if tracer is not self._tracer:
                self._tracer, self._since = tracer, time.monotonic()
                if not self._job_marks:
                    self._last_step = None
                self._record()

    def mark_step(self, number: int | None) -> None:
        if not self._job_marks:
            self._job_marks = True
            if self._recording is not None:
                self._recording.forget_steps()
        self.steps.mark(number)
        counted = next(self._marks)
        self._begin_step(counted if number is None else number, from_job=number is not None)

    def framework_step(self, tracer: Tracer, number: int, from_job: bool) -> None:
        if tracer is self._tracer and not self._job_marks:
            self._begin_step(number, from_job)

    def end_marker(self) -> None:
        recording = self._recording
        if recording is not None and not self._job_marks:
            recording.end_marker()

    def _session_step(self, number: int) -> None:
        if self._tracer is None:
            pulse.begin_step(number)
            self._listen_if_traced()

    def _listen_if_traced(self) -> None:
        capture = self.capture
        if capture is not None and not capture.finished.is_set():
            _training_thread.listen()

    def _begin_step(self, number: int, from_job: bool) -> None:
        pulse.begin_step(number)
        self._last_step, recording = number, self._recording
        _slot.pause_if_unwanted()
        self._listen_if_traced()
        if recording is not None:
            recording.begin_step(number, from_job)

    def _record(self) -> None:
        """Start the current tracer on the current capture, in place of any earlier pair."""
        earlier, self._recording = self._recording, None
        if earlier is not None:
            earlier.abandon()
        if self.capture is not None and self._tracer is not None:
            age = time.monotonic() - self._since
            self._recording = Recording(self.capture, self._command, self._tracer, self._last_step, age)
            self._recording.start()

    def _describe_capture(self) -> Header | None:
        return None if self._latest_capture is None else self._latest_capture.outbox.describe()

    def _obey(self, command: Header | None) -> None:
        capture = self.capture
        if command is None:
            self._lose_agent()
        elif capture is None or capture.session != command["session"]:
            if command["type"] == "start":
                self._start(command)
        elif command["type"] == "start":
            connection_number = self.link.connection_number
            self.link.later(lambda: capture.outbox.send_again(connection_number))
        elif command["type"] == "stop":
            capture.announce_hand_over()
            self._stop(capture)
        elif command["type"] == "received":
            capture.outbox.keep_nothing()

    def _start(self, command: Header) -> None:
        capture = self._latest_capture = Capture(self.link, command)
        capture.outbox.on_stranded = lambda: start_thread(lambda: self._await_next_agent(capture))
        # So that a capture which fails at once is not done before it is armed.
        capture.hold()
        self._replace_capture(capture, command)
        capture.outbox.send("armed")
        capture.release()
        self.termination.protect(capture)

    def _stop(self, capture: Capture) -> None:
        with self._lock:
            recording = self._recording if self.capture is capture else None
        capture.stop()
        if recording is not None:
            recording.stop()
        start_thread(lambda: self._end_when_quiet(capture, recording))

    def _replace_capture(self, following: Capture | None, command: Header) -> None:
        with self._lock:
            earlier, self.capture, self._command = self.capture, following, command
            self._record()
        if earlier is not None:
            earlier.outbox.keep_nothing()
        self._end(earlier, None)

    def _lose_agent(self) -> None:
        capture = self.capture
        if capture is None or self._recording is None or not capture.outbox.strand():
            self._replace_capture(None, {})

    def _await_next_agent(self, capture: Capture) -> None:
        if capture.outbox.await_taker(_TRACE_ALONE_SECONDS):
            return
        if not capture.counts_steps:
            capture.caveat(f"Tracing ended early, because the host had no agent for {_TRACE_ALONE_SECONDS:g} s.")
            self._stop(capture)
        if capture.outbox.await_taker(_KEEP_TRACE_SECONDS - _TRACE_ALONE_SECONDS):
            return
        with self._lock:
            if self.capture is capture:
                self._replace_capture(None, {})

    def _end_when_quiet(self, capture: Capture, recording: Recording | None) -> None:
        # If the step under way hangs, the aggregator must hear of that before it hears that the capture is done.
        time.sleep(0.4 * _QUIET_SECONDS)
        self.link.later(self._heartbeat.beat)
        time.sleep(0.6 * _QUIET_SECONDS)
        self._end(capture, recording)

    def _end(self, capture: Capture | None, recording: Recording | None) -> None:
        if recording is not None:
            recording.end()
        if capture is not None:
            capture.stop()
            self.steps.close_all(capture)

    def exit(self) -> None:
        began = time.monotonic()
        try:
            # What follows the last optimizer step is no step, but what follows the last fleetprof.step() is.
            recording = self._end_recording(keep_open_step=self._job_marks)
            if recording is not None:
                recording.pause(wait_for_device=True)
            self._hand_over(recording, began, _EXIT_SECONDS)
            if recording is not None:
                recording.await_stop(_EXIT_SECONDS)
        finally:
            self.termination.close()

    def _end_abruptly(self, cause: str, seconds: float) -> None:
        began = time.monotonic()
        capture = self.capture
        if capture is not None:
            capture.caveat(f"The process ended by {cause} before the capture did.")
        recording = self._end_recording(keep_open_step=False)
        if recording is not None:
            recording.pause(wait_for_device=False)
        self._hand_over(recording, began, seconds)

    def _end_recording(self, keep_open_step: bool) -> Recording | None:
        self._heartbeat.end()
        with self._lock:
            # A profiler that started from here on would still be running when the interpreter goes.
            self._tracer = None
            recording = self._recording
        if recording is not None:
            recording.end(keep_open_step)
            # A profiler may keep the GIL while it stops. If the last beat is out by then, that time shows whether the
            # agent reads.
            self.link.flushed().wait(_LAST_BEAT_SECONDS)
        return recording

    def _hand_over(self, recording: Recording | None, began: float, seconds: float) -> None:
        capture = self.capture
        is_capturing = capture is not None and (not capture.finished.is_set() or capture.outbox.is_stranded())
        self._end(capture, None)
        flushed: threading.Event | None = None

        def is_done() -> bool:
            nonlocal flushed
            is_flushed = flushed is not None and flushed.is_set()
            stranded_at = None if capture is None else capture.outbox.stranded_at
            if stranded_at is not None:
                flushed = None
                return time.monotonic() - max(began, stranded_at) > FROZEN_SECONDS
            if flushed is None and (recording is None or recording.is_handed_over()):
                flushed = self.link.flushed()
            return is_flushed

        self.link.wait_until(is_done, began, seconds if is_capturing else _LAST_BEAT_SECONDS)


_hook: Hook | None = None
_installed = False
# Whether to attach at the first sign of training.
_waiting = False
_attaching = threading.RLock()


def current() -> Hook | None:
    return _hook


def attach(state_dir: str | os.PathLike[str] | None) -> None:
    global _hook
    with _attaching:
        if _hook is not None:
            return
        hook = _hook = Hook(os.path.abspath(state_dir or default_state_dir()))
    _install()
    hook.start()


@guarded
def attach_when_training() -> None:
    """Launchers and helper processes load the hooks too, and must not show up as workers."""
    global _waiting
    _waiting = True
    _install()


def hook_for(claim: Claim, tracer: Tracer | None, identity: Callable[[], Header]) -> Hook | None:
    """A framework shows that it is in use. Gives the hook, if this process is a worker."""
    global _hook
    hook = _hook
    if hook is not None and claim <= hook.claim:
        return hook
    with _attaching:
        hook, fresh = _hook, _hook is None
        if hook is None:
            steps = claim in (Claim.TORCH_IMPORTED, Claim.TORCH_OPTIMIZER)
            if not _waiting or claim == Claim.NONE or (_is_helper() and not steps):
                return None
            hook = _hook = Hook(os.path.abspath(default_state_dir()))
        try:
            if claim > hook.claim:
                hook.use(claim, tracer, identity())
        finally:
            if fresh:
                hook.start()
    return hook


def mark_step(number: int | None) -> None:
    if "torch" in sys.modules:
        hook_for(Claim.TORCH_IMPORTED, _torch.tracer, _torch.identity)
    if _hook is None and _waiting:
        attach(None)
    if _hook is not None:
        _torch.follow_process_group(_hook)
        _hook.mark_step(None if number is None else operator.index(number))


def _is_helper() -> bool:
    """The workers of data loaders and pools are daemons, and may well use a framework to prepare input."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and bool(multiprocessing.current_process().daemon)


def _install() -> None:
    global _installed
    if not _installed:
        _installed = True
        report_failures_to(_count_failure)
        atexit.register(_at_exit)
        os.register_at_fork(after_in_child=_in_child)
        for framework in (_tf1, _tf2, _jax, _torch):
            framework.install(hook_for)


def _count_failure(sentence: str) -> None:
    capture = None if _hook is None else _hook.capture
    if capture is not None:
        capture.lose(sentence)


@guarded
def _at_exit() -> None:
    if _hook is not None:
        _hook.exit()


@guarded
def _in_child() -> None:
    """A worker's forked child, such as a data loader, is no worker unless it attaches itself."""
    global _hook, _waiting, _attaching
    hook, _hook, _attaching = _hook, None, threading.RLock()
    if hook is not None:
        _waiting = False
        hook.termination.reset_in_child()
        hook.link.close_in_child()
        _slot.reset_in_child()
        pulse.reset()

"""The one hook of this process: it joins the agent's commands to the job's steps."""

from __future__ import annotations

import atexit
import operator
import os
import threading

from . import _identity, _tf1
from ._capture import Capture
from ._guard import guarded
from ._link import Header, Link, default_state_dir
from ._steps import Steps

# After a stop, a step that is under way gets this long to make its next call.
_QUIET_SECONDS = 1.0
# At exit, traces that still wait get this long to reach the agent.
_EXIT_SECONDS = 5.0


class Hook:
    def __init__(self, state_dir: str) -> None:
        self.capture: Capture | None = None
        self.steps = Steps(lambda: self.capture)
        self.link = Link(state_dir, _identity.from_environment(), self._obey)

    def _obey(self, command: Header | None) -> None:
        capture = self.capture
        if command is None or command["type"] == "start":
            self.capture = None
            self._end(capture)
        if command is None:
            return
        if command["type"] == "start":
            self.capture = Capture(self.link, command)
            self.capture.send("armed")
        elif command["type"] == "stop" and capture is not None and capture.session == command["session"]:
            capture.stop()
            timer = threading.Timer(_QUIET_SECONDS, self._end, [capture])
            timer.daemon = True
            timer.start()

    def _end(self, capture: Capture | None) -> None:
        if capture is not None:
            capture.stop()
            self.steps.close_all(capture)

    def exit(self) -> None:
        if self.capture is not None:
            self._end(self.capture)
            self.link.drain(_EXIT_SECONDS)


_hook: Hook | None = None
_installed = False


def current() -> Hook | None:
    return _hook


@guarded
def attach(state_dir: str | os.PathLike[str] | None) -> None:
    global _hook, _installed
    if _hook is not None:
        return
    _hook = Hook(os.path.abspath(state_dir or default_state_dir()))
    if not _installed:
        _installed = True
        atexit.register(_at_exit)
        os.register_at_fork(after_in_child=_in_child)
        _tf1.install(current)
    _hook.link.start()


@guarded
def mark_step(number: int | None) -> None:
    if _hook is not None:
        _hook.steps.mark(None if number is None else operator.index(number))


@guarded
def _at_exit() -> None:
    if _hook is not None:
        _hook.exit()


@guarded
def _in_child() -> None:
    """A forked child, such as a data loader, is no worker unless it attaches itself."""
    global _hook
    hook, _hook = _hook, None
    if hook is not None:
        hook.link.close_in_child()

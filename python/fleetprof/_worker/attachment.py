"""Whether this process is a worker. It has at most one hook, from the moment that it attaches until it exits."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable

from .._agent.link import Header, default_state_dir
from .._agent.notes import Note
from .._capture import profiler_lock
from .._capture.tracer import Claim, Tracer
from .._patching.guard import guarded, report_failures_to
from .._steps.timer import timer
from .hook import Hook

_hook: Hook | None = None
# Whether to attach at the first sign of training.
_awaits_training = False
_attaching = threading.RLock()


def current() -> Hook | None:
    return _hook


def create(state_dir: str | os.PathLike[str] | None) -> Hook | None:
    """Gives the new hook, which the caller must start. None if the process has one already."""
    global _hook
    with _attaching:
        if _hook is not None:
            return None
        _hook = Hook(os.path.abspath(state_dir or default_state_dir()))
        return _hook


def await_training() -> None:
    global _awaits_training
    _awaits_training = True


def awaits_training() -> bool:
    return _awaits_training and _hook is None


def hook_for(claim: Claim, tracer: Tracer | None, identity: Callable[[], Header]) -> Hook | None:
    """A framework shows that it is in use. Gives the hook, if this process is a worker."""
    hook = _hook
    if hook is not None and claim <= hook.claim:
        return hook
    with _attaching:
        new_hook = create(None) if awaits_training() and _shows_training(claim) else None
        hook = _hook
        try:
            if hook is not None and claim > hook.claim:
                hook.use(claim, tracer, identity())
        finally:
            if new_hook is not None:
                new_hook.start()
    return hook


def _shows_training(claim: Claim) -> bool:
    """The workers of data loaders and pools are daemons, and may well use a framework to prepare input."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_daemon = multiprocessing is not None and multiprocessing.current_process().daemon
    # These two claims come with a step that the job has marked, or an optimizer's.
    return claim in (Claim.TORCH_IMPORTED, Claim.TORCH_OPTIMIZER) or not is_daemon


def watch_process() -> None:
    """Follow the failures of hooks, the exit, and forks. It is called once."""
    report_failures_to(_count_failure)
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_in_child)


def _count_failure(function: str, error: Exception) -> None:
    capture = None if _hook is None else _hook.controller.capture
    if capture is not None:
        capture.lose(Note("hook_failed", function=function, error=repr(error)))


@guarded
def _at_exit() -> None:
    if _hook is not None:
        _hook.shutdown.exit()


@guarded
def _in_child() -> None:
    """A worker's forked child, such as a data loader, is no worker unless it attaches itself."""
    global _hook, _awaits_training, _attaching
    hook, _hook = _hook, None
    _attaching = threading.RLock()
    if hook is not None:
        _awaits_training = False
        hook.shutdown.termination.reset_in_child()
        hook.link.close_in_child()
        hook.stand_in.dismiss(0)
        profiler_lock.reset_in_child()
        timer.reset()

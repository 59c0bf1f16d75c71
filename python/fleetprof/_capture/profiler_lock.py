"""A framework runs one profiler at a time. Ours holds this lock, and stops as soon as the job wants one."""

from __future__ import annotations

import threading
from collections.abc import Callable

from .tracer import Encoder, Options, Payload, Tracer

# Held while a profiler starts or stops. The training thread waits for it only when the job starts its own.
_lock = threading.RLock()
_current: ProfilerRun | None = None


class ProfilerRun:
    """Our profiler, from its start until its trace is encoded."""

    def __init__(self, tracer: Tracer, on_eviction: Callable[[], object]) -> None:
        self.tracer = tracer
        self.on_eviction = on_eviction
        self.unwanted = False
        self._encoder: Encoder | None = None
        self._error: Exception = RuntimeError("the profiler can be stopped only by the thread that started it")

    def pause(self, wait_for_device: bool) -> None:
        if _lock.acquire(blocking=False):
            try:
                if _current is self:
                    self.tracer.pause(wait_for_device)
            finally:
                _lock.release()

    def can_stop_here(self) -> bool:
        return _current is not self or self.tracer.can_stop_here()

    def ask_to_pause(self) -> None:
        """For a side thread, when the profiler is bound to a thread that begins no more steps."""
        self.unwanted = True
        self.tracer.ask_bound_thread(pause_if_unwanted)

    def stop(self) -> None:
        global _current
        with _lock:
            if _current is self:
                try:
                    if self.tracer.can_stop_here():
                        self._encoder = self.tracer.stop()
                except Exception as error:
                    self._error = error
                finally:
                    _current = None

    def encode(self) -> Payload:
        encoder, self._encoder = self._encoder, None
        if encoder is None:
            raise self._error
        return encoder()


def start(tracer: Tracer, options: Options, on_eviction: Callable[[], object]) -> ProfilerRun | None:
    """Start the profiler. None, at once, if our last run is still ending or the tracer is not ready."""
    global _current
    if not _lock.acquire(blocking=False):
        return None
    try:
        if _current is not None or not tracer.is_ready():
            return None
        tracer.start(options)
        _current = ProfilerRun(tracer, on_eviction)
        return _current
    finally:
        _lock.release()


def pause_if_unwanted() -> None:
    """For the training thread, which may be the only one that can stop a profiler whose capture has ended."""
    run = _current
    if run is not None and run.unwanted:
        run.pause(wait_for_device=False)


def release_thread() -> bool:
    """End the collection, if it needs this thread. False if it still does."""
    run = _current
    if run is None or run.tracer.bound_to is not threading.current_thread():
        return True
    run.pause(wait_for_device=False)
    return run.tracer.bound_to is None


def yield_to_job(tracer: Tracer) -> None:
    """Returns once the job can start this framework's profiler."""
    with _lock:
        run = _current
        if run is not None and run.tracer is tracer:
            run.on_eviction()
            run.stop()


def reset_in_child() -> None:
    global _lock, _current
    run, _current, _lock = _current, None, threading.RLock()
    if run is not None:
        run.tracer.silence_in_child()

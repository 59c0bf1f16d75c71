"""A framework runs one profiler at a time. This is our turn at it, which ends as soon as the job wants one."""

from __future__ import annotations

import threading
from collections.abc import Callable

from . import _training_thread
from ._tracer import Encoder, Options, Tracer

# Held while a profiler starts or stops. The training thread waits for it only when the job starts its own.
_lock = threading.RLock()
_current: Turn | None = None


class Turn:
    def __init__(self, tracer: Tracer, on_eviction: Callable[[], object]) -> None:
        self.tracer, self.on_eviction = tracer, on_eviction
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
        thread = self.tracer.bound_to
        if thread is not None:
            _training_thread.ask(thread, pause_if_unwanted)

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

    def encode(self) -> bytes:
        encoder, self._encoder = self._encoder, None
        if encoder is None:
            raise self._error
        return encoder()


def take(tracer: Tracer, options: Options, on_eviction: Callable[[], object]) -> Turn | None:
    """Start the profiler. None, at once, if our last turn is still ending."""
    global _current
    if not _lock.acquire(blocking=False):
        return None
    try:
        if _current is not None:
            return None
        tracer.start(options)
        _current = Turn(tracer, on_eviction)
        return _current
    finally:
        _lock.release()


def pause_if_unwanted() -> None:
    """For the training thread, which may be the only one that can stop a profiler whose capture has ended."""
    turn = _current
    if turn is not None and turn.unwanted:
        turn.pause(wait_for_device=False)


def release_thread() -> bool:
    """End the collection, if it needs this thread. False if it still does."""
    turn = _current
    if turn is None or turn.tracer.bound_to is not threading.current_thread():
        return True
    turn.pause(wait_for_device=False)
    return turn.tracer.bound_to is None


def give_way(tracer: Tracer) -> None:
    """Returns once the job can start this framework's profiler."""
    with _lock:
        turn = _current
        if turn is not None and turn.tracer is tracer:
            turn.on_eviction()
            turn.stop()


def reset_in_child() -> None:
    global _lock, _current
    turn, _current, _lock = _current, None, threading.RLock()
    if turn is not None:
        turn.tracer.silence_in_child()

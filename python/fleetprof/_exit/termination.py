"""Hands a capture over when the process ends with no `atexit`: by a signal's default action, or by `os._exit`."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._capture import main_thread, profiler_lock
from .._capture.capture import Capture
from .._patching.guard import guards_on_stack, start_thread
from .._patching.intercept import Call, wrap

if TYPE_CHECKING:
    from .signal_trap import Trap

_POLL_SECONDS = 0.05
# With the GIL held for this long, nothing can be handed over, and a signal that has come kills.
_GIL_SECONDS = 2
# A signal is put off for at most this long. Docker follows its SIGTERM with SIGKILL after 10 s.
_HAND_OVER_SECONDS = 8

# It gets the cause of the end, and the seconds that it may take.
HandOver = Callable[[str, float], object]


class Termination:
    """Signals are trapped only from a capture's first traced step until the agent has it all."""

    def __init__(self, hand_over: HandOver) -> None:
        self._hand_over = hand_over
        self._process = os.getpid()
        self._trap: Trap | None = None
        self._is_closed = False
        self._wraps_exits = False
        # Held by the one thread that watches the trap, and for good once a signal has come.
        self._watching = threading.Lock()

    def protect(self, capture: Capture) -> None:
        if not self._wraps_exits:
            self._wraps_exits = True
            wrap(os, "_exit", before=self._before_exit)
            wrap(os, "kill", before=self._before_kill)
            wrap(signal, "raise_signal", before=self._before_raise)
        start_thread(lambda: self._watch(capture))

    def close(self) -> None:
        """For a process that is exiting. If a signal came first, the process dies of it here."""
        self._is_closed = True
        if self._watching.acquire(timeout=_HAND_OVER_SECONDS):
            self._watching.release()

    def reset_in_child(self) -> None:
        self._release()

    def _watch(self, capture: Capture) -> None:
        # Not at the top, because each Python process under `fleetprof run` would pay for loading ctypes.
        from .signal_trap import Trap, die_of

        capture.began.wait()
        with self._watching:
            trap = self._trap = self._trap or Trap()
            try:
                while not capture.finished.is_set() and not self._is_closed:
                    number = trap.poll(_GIL_SECONDS)
                    if number is not None:
                        try:
                            trap.poll(_HAND_OVER_SECONDS)
                            start_thread(_halt_main_thread)
                            self._hand_over(signal.Signals(number).name, _HAND_OVER_SECONDS - 1)
                        finally:
                            die_of(number)
                    capture.finished.wait(_POLL_SECONDS)
            finally:
                self._release()

    def _release(self) -> None:
        number = None if self._trap is None else self._trap.release()
        if number is not None:
            from .signal_trap import die_of

            die_of(number)

    def _before_exit(self, call: Call) -> None:
        """Children of multiprocessing's fork and forkserver end so, and so do many signal handlers."""
        self._end_now("os._exit")

    def _before_kill(self, call: Call) -> None:
        if len(call.args) == 2 and call.args[0] == self._process:
            self._before_own_signal(call.args[1])

    def _before_raise(self, call: Call) -> None:
        if call.args:
            self._before_own_signal(call.args[0])

    def _before_own_signal(self, number: int) -> None:
        """A handler often ends by putting the default action back and sending the signal again."""
        if self._trap is not None:
            from .signal_trap import would_kill

            if would_kill(number) and number not in signal.pthread_sigmask(signal.SIG_BLOCK, ()):
                self._end_now(signal.Signals(number).name)

    def _end_now(self, cause: str) -> None:
        if os.getpid() != self._process:
            return
        try:
            # A second guard means that the job's handler has interrupted our code, whose locks a hand-over needs.
            if guards_on_stack(sys._getframe()) == 1:
                self._hand_over(cause, _HAND_OVER_SECONDS)
        finally:
            self.close()


def _halt_main_thread() -> None:
    for _ in range(round(_HAND_OVER_SECONDS / _POLL_SECONDS)):
        main_thread.ask(_stand_still)
        time.sleep(_POLL_SECONDS)


def _stand_still() -> None:
    """Alone, the job would be dead by now, so it must not train on, write files or exit."""
    # Inside backward, a profiler that is bound to this thread cannot stop. The job goes on until it is asked again.
    if profiler_lock.release_thread():
        time.sleep(_HAND_OVER_SECONDS)

"""Puts off the signals that would kill the process, without a Python handler.

A Python handler would never run while the main thread is in a collective, and libraries would find it with
`signal.getsignal` and chain it. So the handler is a C function that does nothing, set to fire once: the kernel then
puts the default action back, and that change tells us that the signal came. A handler that the job sets simply
replaces ours.
"""

from __future__ import annotations

import ctypes
import os
import signal
import time

# What schedulers, launchers and terminals send. SIGQUIT is left out, since it asks for a core dump of that instant.
FATAL_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)

# These constants and layouts are Linux's on x86-64 and AArch64, with glibc or musl.
_MACHINES = ("x86_64", "aarch64")
_SA_RESTART = 0x1000_0000
_SA_RESETHAND = 0x8000_0000
_SIGEV_THREAD = 2


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


class _TimerEvent(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_char_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("padding", ctypes.c_byte * 40),
    )


# PyDLL keeps the GIL through a call. With CDLL, each would make a busy training thread give it up once more.
_libc = ctypes.PyDLL(None)
_timers = ctypes.PyDLL("librt.so.1")
_DO_NOTHING = ctypes.cast(_libc.getpid, ctypes.c_void_p).value
_TRAP = _Action(handler=_DO_NOTHING, flags=_SA_RESTART | _SA_RESETHAND)


def _swap(number: int, action: _Action | None) -> _Action:
    earlier = _Action()
    _libc.sigaction(number, None if action is None else ctypes.byref(action), ctypes.byref(earlier))
    return earlier


def _has_fired(action: _Action) -> bool:
    """The kernel keeps our flags, and whoever sets the default action sets others."""
    # gVisor clears the flags. On x86-64 no program does, since libc always adds one of its own.
    is_cleared = action.flags == 0 and os.uname().machine == "x86_64"
    return action.handler is None and (is_cleared or bool(action.flags & _SA_RESETHAND))


def would_kill(number: int) -> bool:
    """Whether this signal, sent now, is at its default action or in our trap. Process 1 ignores such signals."""
    if number not in FATAL_SIGNALS or os.getpid() == 1 or os.uname().machine not in _MACHINES:
        return False
    return _swap(number, None).handler in (None, _DO_NOTHING)


def die_of(number: int) -> None:
    _swap(number, _Action())
    _libc.kill(os.getpid(), number)


class Trap:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._trapped: set[int] = set()
        self._backstops: dict[int, _Backstop] = {}

    def poll(self, backstop_seconds: int) -> int | None:
        """Trap each signal that would kill now, and give one that has come.

        If the next poll is `backstop_seconds` late, as when native code keeps the GIL, a signal kills after all.
        """
        for number in FATAL_SIGNALS:
            action = _swap(number, None)
            if number in self._trapped and _has_fired(action):
                self._backstops[number].postpone(backstop_seconds)
                return number
            if action.handler is None and would_kill(number):
                self._set(number)
            elif action.handler != _DO_NOTHING:
                self._trapped.discard(number)
            if number in self._backstops:
                self._backstops[number].postpone(backstop_seconds if number in self._trapped else 0)
        return None

    def release(self) -> int | None:
        """Put the default actions back, and give a signal that came before that."""
        arrived = None
        for number in list(self._trapped):
            action = _swap(number, None)
            if action.handler == _DO_NOTHING:
                action = _swap(number, _Action())
            if _has_fired(action):
                arrived = number
            elif action.handler not in (None, _DO_NOTHING):
                _swap(number, action)
            self._trapped.discard(number)
        for backstop in self._backstops.values():
            backstop.postpone(0)
        return arrived

    def _set(self, number: int) -> None:
        if number not in self._backstops:
            self._backstops[number] = _Backstop(number)
        self._trapped.add(number)
        earlier = _swap(number, _TRAP)
        if earlier.handler is not None:
            # The job has set a handler since we looked.
            _swap(number, earlier)


class _Backstop:
    """A timer that needs no GIL. Once due, it checks each second whether the trap has fired, and sends the signal."""

    def __init__(self, number: int) -> None:
        self._process = process = os.getpid()
        # The low 32 bits of the mask of signals that have a handler.
        caught = f"$(sed -n 's/^SigCgt:.*\\(.\\{{8\\}}\\)$/0x\\1/p' /proc/{process}/status)"
        self._command = (
            f"exec 2>/dev/null; [ $(({caught} >> {number - 1} & 1)) = 0 ] && kill -{number:d} {process}".encode()
        )
        run_command = ctypes.cast(_libc.system, ctypes.c_void_p)
        event = _TimerEvent(argument=self._command, notify=_SIGEV_THREAD, function=run_command)
        self._timer = ctypes.c_void_p()
        if _timers.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._timer)) != 0:
            raise OSError("no timer can be made, so signals are left as they are")

    def postpone(self, seconds: int) -> None:
        """0 turns it off. A forked child has none of its parent's timers."""
        if self._process == os.getpid():
            interval_and_delay = (ctypes.c_long * 4)(1, 0, seconds, 0)
            _timers.timer_settime(self._timer, 0, interval_and_delay, None)

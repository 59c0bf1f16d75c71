"""Marks the calls in which the training thread saves a checkpoint or compiles, with or without a capture."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from time import time_ns
from typing import Any

from .._patching.intercept import Call, wrap
from .timer import Stall, timer

_MAX_RANGES = 100_000


class Range:
    """One such call. Its end is 0 while it is under way."""

    __slots__ = ("end_ns", "name", "start_ns", "thread")

    def __init__(self, name: str) -> None:
        self.name = name
        self.thread = timer.native_thread
        self.start_ns = time_ns()
        self.end_ns = 0


# A capture that wants the ranges puts its list here.
ranges: list[Range] | None = None


def mark(owner: Any, function: str, stall: Stall, name: str, unless: Callable[[Call], bool] | None = None) -> None:
    """`name` is that of the call's range in a trace. A call on another thread holds no step up, and is not marked."""

    def begin_stall(call: Call) -> None:
        if get_ident() == timer.thread and not (unless and unless(call)) and timer.begin_stall(stall):
            call.state = Range(name)
            wanted = ranges
            if wanted is not None and len(wanted) < _MAX_RANGES:
                wanted.append(call.state)

    def end_stall(call: Call) -> None:
        if call.state is not None:
            timer.end_stall()
            call.state.end_ns = time_ns()

    wrap(owner, function, before=begin_stall, after=end_stall)

"""Turns the step markers of TensorFlow and JAX into step boundaries."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .._capture.tracer import Tracer
from .._patching.intercept import Call, wrap
from .attachment import current
from .hook import StepSource


def watch(marker: Any, tracer: Tracer) -> None:
    """`marker` is a class of context managers, of which those made with a `step_num` mark steps."""
    # The marker that is open. Another inside it is part of its step.
    outermost: Callable[[], object] | None = None
    source = StepSource.MARKERS

    def begin_marked_step(call: Call) -> None:
        nonlocal outermost
        if "step_num" in call.kwargs and (outermost is None or outermost() is None):
            outermost = weakref.ref(call.args[0])
            hook = current()
            if hook is not None:
                hook.begin_step(source, tracer, int(call.kwargs["step_num"]))

    def end_marked_step(call: Call) -> None:
        nonlocal outermost
        if outermost is not None and outermost() is call.args[0]:
            outermost = None
            hook = current()
            if hook is not None:
                hook.end_marker()

    wrap(marker, "__init__", before=begin_marked_step)
    wrap(marker, "__exit__", after=end_marked_step)

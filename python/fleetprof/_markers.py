"""Turns the step markers of TensorFlow and JAX into step boundaries."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._guard import guarded
from ._tracer import Tracer

if TYPE_CHECKING:
    from ._hook import Hook


def watch(marker: Any, tracer: Tracer, current: Callable[[], Hook | None]) -> None:
    """`marker` is a class of context managers, of which those made with a `step_num` mark steps."""
    original_init, original_exit = marker.__init__, marker.__exit__
    # The marker that is open. Another inside it is part of its step.
    outermost: Callable[[], object] | None = None

    @guarded
    def begin_marked_step(number: Any) -> None:
        hook = current()
        if hook is not None:
            hook.framework_step(tracer, int(number), from_job=True)

    @guarded
    def end_marked_step() -> None:
        hook = current()
        if hook is not None:
            hook.end_marker()

    @functools.wraps(original_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal outermost
        if "step_num" in kwargs and (outermost is None or outermost() is None):
            outermost = weakref.ref(self)
            begin_marked_step(kwargs["step_num"])
        original_init(self, *args, **kwargs)

    def leave(self: Any, *args: Any) -> Any:
        nonlocal outermost
        result = original_exit(self, *args)
        if outermost is not None and outermost() is self:
            outermost = None
            end_marked_step()
        return result

    marker.__init__, marker.__exit__ = init, leave

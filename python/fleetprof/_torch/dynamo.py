"""Keeps torch.compile out of this package, so that a job compiles what it would alone."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType

from .._patching.guard import GUARD_CODE, guarded, use_dynamo_switch
from .._patching.intercept import WRAPPER_CODES


def untraced_hook(function: Callable[..., object]) -> Callable[..., None]:
    """A guarded hook that is empty to Dynamo.

    A call that Dynamo cannot follow would split the job's graph, and is an error with `fullgraph=True`.
    """
    is_compiling = sys.modules["torch"].compiler.is_dynamo_compiling
    guard = guarded(function)

    def hook(*args: object) -> None:
        if not is_compiling():
            guard(*args)

    return hook


def hide(dynamo: ModuleType) -> None:
    """Dynamo skips the frames by which the job enters this package, and the guard turns it off for the rest."""
    use_dynamo_switch(sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame)
    for code in (GUARD_CODE, *WRAPPER_CODES, untraced_hook(print).__code__):
        dynamo.eval_frame.skip_code(code)

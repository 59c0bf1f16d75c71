"""Keeps torch.compile out of this package, so that a job compiles what it would alone."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType

from .._patching.guard import GUARD_CODE, guarded, use_dynamo_switch
from .._patching.intercept import WRAPPER_CODES, Call, wrap
from .module_calls import HAND_OVER, ModuleCalls
from .module_names import ModuleNames
from .module_probe import probe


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


def has_compiled() -> bool:
    """By Dynamo's own count, which the job may clear."""
    utils = sys.modules.get("torch._dynamo.utils")
    return utils is not None and any(utils.counters.get(count) for count in ("frames", "stats"))


def watch_module_calls(dynamo: ModuleType, on_traced: Callable[[], object]) -> None:
    """`on_traced` is called before Dynamo traces code that would see our timing of modules."""

    def before_tracing(call: Call) -> None:
        code = call.kwargs.get("f_code")
        if code is None or HAND_OVER in code.co_names:
            on_traced()

    translator = getattr(getattr(dynamo, "symbolic_convert", None), "InstructionTranslatorBase", None)
    if translator is None or has_compiled():
        on_traced()
    else:
        wrap(translator, "__init__", before=before_tracing)


def hide(dynamo: ModuleType) -> None:
    """Dynamo skips the frames by which the job enters this package, and the guard turns it off for the rest."""
    use_dynamo_switch(sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame)
    for code in (
        GUARD_CODE,
        *WRAPPER_CODES,
        untraced_hook(print).__code__,
        ModuleCalls(ModuleNames()).timed_call().__code__,
        probe.probing_call(print).__code__,
    ):
        dynamo.eval_frame.skip_code(code)

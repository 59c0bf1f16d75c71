"""Sees each call of a jitted function, which runs no Python, through the hook that JAX has for finding NaNs."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any

from .._patching.guard import guarded
from .._patching.intercept import Call, wrap
from .._steps.repeats import Function
from .._worker.repeated_calls import RepeatedCalls
from .tracer import JaxTracer


def watch(api: ModuleType, tracer: JaxTracer) -> None:
    calls = RepeatedCalls(tracer)

    @guarded
    def after_call(function: Any, args: object, kwargs: object, outputs: object) -> None:
        if tracer.is_running:
            tracer.note_queued(api.tree_leaves(outputs))
        calls.note(id(function), lambda: _describe(function, api.tree_leaves(outputs)))

    def keep_ours(call: Call) -> None:
        call.args = (call.args[0] or after_call,)

    # JAX clears the hook whenever its `debug_nans` is turned off, also at the end of a `with`.
    state = api._post_hook_state
    setters = SimpleNamespace(set_global=state.set_global, set_local=state.set_local)
    for name in ("set_global", "set_local"):
        wrap(setters, name, before=keep_ours)
    api._post_hook_state = setters  # type: ignore[attr-defined]
    if state.get_global() is None:
        state.set_global(after_call)


def _describe(jitted: Any, outputs: list[Any]) -> Function | None:
    """None for JAX's own functions, such as those of `jax.numpy`, and for single ops."""
    function = getattr(jitted, "_fun", None)
    module = getattr(function, "__module__", None) or ""
    if module == "jax._src.pmap":
        return Function("the pmapped function", len(outputs))
    if module.startswith("jax.") or getattr(function, "_apply_primitive", False):
        return None
    return Function(getattr(function, "__name__", "the compiled function"), len(outputs))

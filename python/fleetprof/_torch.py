"""Finds a PyTorch job's steps, and notices when the job uses the profiler itself."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _slot, _torch_waits
from ._guard import guarded
from ._imports import when_imported
from ._link import Header
from ._torch_tracer import TorchTracer
from ._tracer import Claim

if TYPE_CHECKING:
    from ._hook import HookSource

tracer = TorchTracer()


def install(hook_for: HookSource) -> None:
    when_imported("torch.optim.optimizer", _OptimizerSteps(hook_for).register)
    when_imported("torch.autograd.profiler", _watch_profiler)
    when_imported("torch.autograd.profiler_legacy", _watch_profiler)


def identity() -> Header:
    distributed = sys.modules.get("torch.distributed")
    grouped = distributed is not None and distributed.is_available() and distributed.is_initialized()
    return {"fallback_rank": distributed.get_rank()} if distributed is not None and grouped else {}


class _OptimizerSteps:
    """A step runs from one optimizer step to the next. Of several optimizers, one leads and the rest do not count."""

    def __init__(self, hook_for: HookSource) -> None:
        self._hook_for = hook_for
        self._numbers = itertools.count(1)
        self._stepping = self._watches_waits = False
        self._leader: Callable[[], object] = lambda: None
        self._since_leader: set[int] = set()

    def register(self, module: ModuleType) -> None:
        # torch.compile would otherwise try to compile the hooks, and warn about each lock and clock in them.
        uncompiled = getattr(sys.modules["torch"], "_disable_dynamo", lambda function: function)
        module.register_optimizer_step_pre_hook(uncompiled(guarded(self._before_step)))
        module.register_optimizer_step_post_hook(uncompiled(guarded(self._after_step)))

    def _before_step(self, *_: object) -> None:
        self._stepping = True

    def _after_step(self, optimizer: object, *_: object) -> None:
        # An optimizer that calls its parent's or another's step ends twice.
        if not self._stepping:
            return
        self._stepping = False
        leader = self._leader()
        is_new = optimizer is not leader
        if is_new:
            if leader is not None and id(optimizer) not in self._since_leader:
                self._since_leader.add(id(optimizer))
                return
            self._leader = weakref.ref(optimizer)
        self._since_leader.clear()
        number = next(self._numbers)
        hook = self._hook_for(Claim.TORCH_OPTIMIZER, tracer, identity)
        if hook is not None:
            if is_new or not self._watches_waits:
                self._watches_waits = True
                _torch_waits.watch(optimizer)
            hook.framework_step(tracer, number, from_job=False)


def _watch_profiler(module: ModuleType) -> None:
    """Two profilers at once crash the process, and one that is warming up shows in no flag of PyTorch's."""
    for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
        if hasattr(module, name):
            setattr(module, name, _starting(getattr(module, name)))
    for name in ("_disable_profiler", "_disable_profiler_legacy"):
        if hasattr(module, name):
            setattr(module, name, _stopping(getattr(module, name)))


def _starting(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def start(*args: Any, **kwargs: Any) -> Any:
        if not tracer.is_calling():
            tracer.job_is_profiling = True
            _slot.give_way(tracer)
        return original(*args, **kwargs)

    return start


def _stopping(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def stop(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            if not tracer.is_calling():
                tracer.job_is_profiling = False

    return stop

"""Finds a PyTorch job's steps and its process group, and notices when the job uses the profiler itself."""

from __future__ import annotations

import inspect
import itertools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _dynamo, _job_name, _slot, _torch_waits
from ._guard import guarded
from ._imports import when_imported
from ._intercept import Call, is_wrapper, wrap
from ._torch_tracer import TorchTracer
from ._tracer import Claim

if TYPE_CHECKING:
    from ._hook import Hook, HookSource

tracer = TorchTracer()


def install(hook_for: HookSource) -> None:
    when_imported("torch._dynamo", _dynamo.hide)
    when_imported("torch", _OptimizerSteps(hook_for).register)
    when_imported("torch.autograd.profiler", _watch_profiler)
    when_imported("torch.autograd.profiler_legacy", _watch_profiler)


def _default_group() -> object | None:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    return None if c10d is None else c10d.GroupMember.WORLD


def identity() -> dict[str, object]:
    if _default_group() is None:
        return {}
    distributed = sys.modules["torch.distributed"]
    return {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}


@guarded
def follow_process_group(hook: Hook) -> None:
    """For each step, since a job may make its group after it has attached, or make a new one."""
    group = _default_group()
    if group is None or group is hook.process_group():
        return
    # A strong reference would keep a destroyed group's threads and sockets.
    hook.process_group = weakref.ref(group)
    hook.identify(identity())
    _job_name.agree_through_torch(sys.modules["torch.distributed.distributed_c10d"], hook.identify)


class _OptimizerSteps:
    """A step runs from one optimizer step to the next. Of several optimizers, one leads and the rest do not count."""

    def __init__(self, hook_for: HookSource) -> None:
        self._hook_for = hook_for
        self._numbers = itertools.count(1)
        self._stepping = False
        self._watches_leader = False
        self._leader: Callable[[], object] = lambda: None
        self._since_leader: set[int] = set()

    def register(self, torch: ModuleType) -> None:
        module = sys.modules["torch.optim.optimizer"]
        module.register_optimizer_step_pre_hook(_dynamo.untraced_hook(self._before_step))
        module.register_optimizer_step_post_hook(_dynamo.untraced_hook(self._after_step))
        # Each optimizer calls this as it is made, to put those hooks around its class's `step`.
        wrap(module.Optimizer, "_patch_step_function", after=lambda call: self._watch_class(type(call.args[0])))
        classes = [module.Optimizer]
        for optimizer_class in classes:
            classes += optimizer_class.__subclasses__()
            self._watch_class(optimizer_class)

    def _watch_class(self, optimizer_class: Any) -> None:
        """A compiled step runs no hooks. Where PyTorch ends the graph at the step anyway, a wrapper splits nothing."""
        step = optimizer_class.step
        if getattr(step, "hooked", False) and not is_wrapper(step) and _ends_the_graph(step):
            wrap(optimizer_class, "step", before=self._before_step, after=self._after_wrapped_step)

    def _after_wrapped_step(self, call: Call) -> None:
        if call.returned:
            self._after_step(call.args[0])

    def _before_step(self, *_: object) -> None:
        self._stepping = True

    def _after_step(self, optimizer: object, *_: object) -> None:
        # An optimizer that calls its parent's or another's step ends twice.
        if not self._stepping:
            return
        self._stepping = False
        leader = self._leader()
        if optimizer is not leader:
            if leader is not None and id(optimizer) not in self._since_leader:
                self._since_leader.add(id(optimizer))
                return
            self._leader = weakref.ref(optimizer)
            self._watches_leader = False
        self._since_leader.clear()
        number = next(self._numbers)
        hook = self._hook_for(Claim.TORCH_OPTIMIZER, tracer, identity)
        if hook is not None:
            follow_process_group(hook)
            if not self._watches_leader and hook.process_group() is not None:
                self._watches_leader = True
                _torch_waits.watch(optimizer)
            hook.framework_step(tracer, number, from_job=False)


def _ends_the_graph(step: Any) -> bool:
    """Whether it has the decorator of PyTorch's own optimizers, which breaks the graph on both sides of the step."""

    def is_decorator(function: Any) -> bool:
        return hasattr(function, "__code__") and function.__code__.co_name == "_use_grad"

    return is_decorator(inspect.unwrap(step, stop=is_decorator))


def _watch_profiler(module: ModuleType) -> None:
    """Two profilers at once crash the process, and one that is warming up shows in no flag of PyTorch's."""
    for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
        if hasattr(module, name):
            wrap(module, name, before=_before_profiler_starts)
    for name in ("_disable_profiler", "_disable_profiler_legacy"):
        if hasattr(module, name):
            wrap(module, name, after=_after_profiler_stops)


def _before_profiler_starts(call: Call) -> None:
    if not tracer.is_calling():
        tracer.job_is_profiling = True
        _slot.give_way(tracer)


def _after_profiler_stops(call: Call) -> None:
    if not tracer.is_calling():
        tracer.job_is_profiling = False

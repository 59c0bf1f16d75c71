"""Finds the steps of a PyTorch job that has an optimizer."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._capture.tracer import Claim, Tracer
from .._patching.intercept import Call, is_wrapper, wrap
from .._steps.timer import timer
from .._worker.attachment import current, hook_for
from .._worker.hook import Hook, StepSource
from . import dynamo, graphs, identity, peers
from .optimizer_cycle import OptimizerCycle

_SOURCE = StepSource.OPTIMIZER
# A job may make a process group at any time. Looking for that in every step would cost as much as all the rest.
_BETWEEN_LOOKS_NS = 500_000_000


class OptimizerSteps:
    """A step runs from the end of one optimizer step to the next."""

    def __init__(self, tracer: Tracer, on_optimizer: Callable[[], object]) -> None:
        """`on_optimizer` is called whenever the job makes an optimizer or steps with a new one."""
        self._tracer = tracer
        self._on_optimizer = on_optimizer
        self._cycle = OptimizerCycle(self._restart)
        self._stepping = False
        self._replays = 0
        # The calling thread's count of autograd nodes, which only a forward pass raises.
        self._autograd_nodes: Callable[[], int] = int
        self._last_optimizer: Callable[[], object] = lambda: None
        self._hook: Hook | None = None
        self._look_again_at = 0

    def watch(self, torch: ModuleType) -> None:
        self._autograd_nodes = torch.autograd._get_sequence_nr
        module = sys.modules["torch.optim.optimizer"]
        module.register_optimizer_step_pre_hook(dynamo.untraced_hook(self._before_step))
        module.register_optimizer_step_post_hook(dynamo.untraced_hook(self._after_step))
        # Each optimizer calls this as it is made, to put those hooks around its class's `step`.
        wrap(module.Optimizer, "_patch_step_function", after=self._after_making)
        classes = [module.Optimizer]
        for optimizer_class in classes:
            classes += optimizer_class.__subclasses__()
            self._watch_class(optimizer_class)

    def on_replay(self, optimizers: graphs.Optimizers) -> None:
        """Of a graph in which these have stepped. Any graph may hold a forward pass."""
        self._replays += 1
        for reference in optimizers:
            if (optimizer := reference()) is not None:
                self._count_call(optimizer)

    def _after_making(self, call: Call) -> None:
        self._on_optimizer()
        self._watch_class(type(call.args[0]))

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
        recorded = graphs.recorded_optimizers
        if recorded is None:
            self._count_call(optimizer)
        elif weakref.ref(optimizer) not in recorded:
            recorded.append(weakref.ref(optimizer))

    def _count_call(self, optimizer: object) -> None:
        if not self._cycle.ends_step(optimizer, self._autograd_nodes() + self._replays):
            return
        hook = current()
        is_known = hook is self._hook and optimizer is self._last_optimizer()
        if hook is None or not is_known or timer.began > self._look_again_at:
            hook = self._hook = self._look_at_job(optimizer)
        if hook is not None:
            hook.begin_step(_SOURCE, self._tracer, self._cycle.steps)

    def _look_at_job(self, optimizer: object) -> Hook | None:
        self._look_again_at = timer.began + _BETWEEN_LOOKS_NS
        if optimizer is not self._last_optimizer():
            self._last_optimizer = weakref.ref(optimizer)
            self._on_optimizer()
        hook = hook_for(Claim.TORCH_OPTIMIZER, self._tracer, lambda: identity.of_job(optimizer))
        if hook is not None:
            peers.follow_process_group(hook, optimizer)
        return hook

    def _restart(self) -> None:
        hook = current()
        if hook is not None:
            hook.restart_steps(_SOURCE, self._tracer)


def _ends_the_graph(step: Any) -> bool:
    """Whether it has the decorator of PyTorch's own optimizers, which breaks the graph on both sides of the step."""

    def is_decorator(function: Any) -> bool:
        return hasattr(function, "__code__") and function.__code__.co_name == "_use_grad"

    return is_decorator(inspect.unwrap(step, stop=is_decorator))

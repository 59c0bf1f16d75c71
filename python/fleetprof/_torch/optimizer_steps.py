"""Finds a PyTorch job's steps."""

from __future__ import annotations

import inspect
import itertools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._capture.tracer import Claim, Tracer
from .._patching.intercept import Call, is_wrapper, wrap
from .._worker.attachment import hook_for
from . import dynamo, identity, waits


class OptimizerSteps:
    """A step runs from one optimizer step to the next. Of several optimizers, one leads and the rest do not count."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._numbers = itertools.count(1)
        self._stepping = False
        self._watches_leader = False
        self._leader: Callable[[], object] = lambda: None
        self._since_leader: set[int] = set()

    def register(self, torch: ModuleType) -> None:
        module = sys.modules["torch.optim.optimizer"]
        module.register_optimizer_step_pre_hook(dynamo.untraced_hook(self._before_step))
        module.register_optimizer_step_post_hook(dynamo.untraced_hook(self._after_step))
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
        hook = hook_for(Claim.TORCH_OPTIMIZER, self._tracer, lambda: identity.of_job(optimizer))
        if hook is not None:
            has_peers = identity.follow_process_group(hook)
            if not self._watches_leader and has_peers:
                self._watches_leader = True
                waits.watch(optimizer)
            hook.framework_step(self._tracer, number, from_job=False)


def _ends_the_graph(step: Any) -> bool:
    """Whether it has the decorator of PyTorch's own optimizers, which breaks the graph on both sides of the step."""

    def is_decorator(function: Any) -> bool:
        return hasattr(function, "__code__") and function.__code__.co_name == "_use_grad"

    return is_decorator(inspect.unwrap(step, stop=is_decorator))

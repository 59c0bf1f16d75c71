"""Hooks the places where a PyTorch rank meets the others: its collectives, their waits, and the end of backward."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any

from .._patching.guard import guarded
from .._patching.intercept import Call, Gate, Observer, wrap
from .._steps.timer import timer
from . import dynamo
from .step_samples import StepSampler

# The methods of ProcessGroup that enqueue a collective. Each version of PyTorch has some of them.
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "barrier", "broadcast", "reduce"),
    *("allgather", "_allgather_base", "all_gather_single"),
    *("allgather_into_tensor_coalesced", "all_gather_single_coalesced"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("reduce_scatter_tensor_coalesced", "reduce_scatter_single_coalesced"),
    *("alltoall", "alltoall_base", "all_to_all_single"),
)
# What the id of the backward pass is when none is under way.
_NO_BACKWARD = -1


class Waits:
    def __init__(self, sampler: StepSampler) -> None:
        torch = sys.modules["torch"]
        self._sampler = sampler
        self._queue_callback = torch.autograd.Variable._execution_engine.queue_callback
        self._backward_id = torch._C._current_graph_task_id
        self._gradient_hook = dynamo.untraced_hook(self._on_gradient)
        self._unwraps: list[Callable[[], None]] = []
        self._leave_device_after_backward: Callable[[], None] | None = None

    def watch_collectives(self) -> None:
        distributed = sys.modules["torch.distributed"]
        wrap(distributed.Work, "wait", before=self._before_wait, after=self._after_wait)
        # C++ would take our wrapper for a Python subclass's own method, and the two would call each other for ever.
        group_class = distributed.ProcessGroup
        if group_class.__subclasses__():
            return
        group_class.__init_subclass__ = self._unwrap_groups
        for name in _COLLECTIVES:
            self._wrap_group(name, self._sampler.collective_gate, self._before_collective, self._after_collective)
        self._wrap_group("send", self._sampler.transfer_gate, self._before_send)
        self._wrap_group("recv", self._sampler.transfer_gate, self._before_receive)

    def watch_backward(self, optimizer: Any) -> None:
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        parameter = next((each for each in parameters if each.requires_grad and each.is_leaf), None)
        # Optimizers may come and go over one model, and the hook stays.
        hooks = getattr(parameter, "_post_accumulate_grad_hooks", None) or {}
        if parameter is not None and self._gradient_hook not in hooks.values():
            parameter.register_post_accumulate_grad_hook(self._gradient_hook)

    def _wrap_group(self, name: str, gate: Gate, before: Observer, after: Observer | None = None) -> None:
        group_class = sys.modules["torch.distributed"].ProcessGroup
        if hasattr(group_class, name):
            self._unwraps.append(wrap(group_class, name, before, after, gate))

    @guarded
    def _unwrap_groups(self, **options: object) -> None:
        """Called as a subclass is defined."""
        while self._unwraps:
            self._unwraps.pop()()

    def _is_training(self) -> bool:
        """On a GPU, backward runs on a thread of its own."""
        return get_ident() == timer.thread or self._backward_id() != _NO_BACKWARD

    def _before_collective(self, call: Call) -> None:
        if self._is_training():
            self._sampler.before_collective(call.args[0])
            call.state = self._enter_on_device()

    def _after_collective(self, call: Call) -> None:
        if call.state is not None:
            call.state()

    def _before_send(self, call: Call) -> None:
        if self._is_training():
            self._sampler.before_transfer(call.args[0], None)

    def _before_receive(self, call: Call) -> None:
        source = call.args[2] if len(call.args) > 2 else call.kwargs.get("srcRank")
        if self._is_training() and isinstance(source, int):
            self._sampler.before_transfer(call.args[0], source)

    def _before_wait(self, call: Call) -> None:
        if get_ident() == timer.thread and timer.enter():
            call.state = (self._enter_on_device(),)

    def _after_wait(self, call: Call) -> None:
        if call.state is not None:
            self._leave(*call.state)

    def _enter_on_device(self) -> Callable[[], None] | None:
        """Gives what must be called at the end, if this call is timed on the device."""
        device = self._sampler.device_waits()
        return device.leave if device is not None and device.enter() else None

    def _leave(self, leave_device: Callable[[], None] | None) -> None:
        timer.leave()
        if leave_device is not None:
            leave_device()

    def _on_gradient(self, parameter: object) -> None:
        """The engine runs its callbacks in order once backward has computed all. DDP's, which waits, follows ours."""
        # FSDP2 calls this hook by hand, and in a pipeline it does so outside backward, where there is no wait to mark.
        if self._sampler.times_backward and self._backward_id() != _NO_BACKWARD:
            self._queue_callback(self._after_gradients)

    @guarded
    def _after_gradients(self) -> None:
        is_sampled = self._sampler.after_backward()
        if self._sampler.backward_communicates and timer.enter():
            self._leave_device_after_backward = self._enter_on_device() if is_sampled else None
            self._queue_callback(self._after_backward)

    @guarded
    def _after_backward(self) -> None:
        self._leave(self._leave_device_after_backward)

"""Times the two places where a PyTorch rank waits for the others: the end of backward, and a collective's wait."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._patching.guard import guarded
from .._steps.timer import time_as_wait, timer
from . import dynamo

_wraps_work = False
_gradient_hook: Callable[..., None] | None = None
_queue: Any = None
_backward_id: Any = None
# What `_backward_id` gives when no backward pass is under way.
_NO_BACKWARD = -1


@guarded
def watch(optimizer: Any) -> None:
    """For the optimizer that divides the steps of a process with peers. One with no peers is left as it is."""
    global _wraps_work
    if not _wraps_work:
        _wraps_work = True
        time_as_wait(sys.modules["torch.distributed"].Work, "wait", computes=False)
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    parameter = next((each for each in parameters if each.requires_grad and each.is_leaf), None)
    if parameter is not None:
        watch_backward(parameter)


def watch_backward(parameter: Any) -> None:
    global _gradient_hook, _queue, _backward_id
    torch = sys.modules["torch"]
    _queue = torch.autograd.Variable._execution_engine.queue_callback
    _backward_id = torch._C._current_graph_task_id
    _gradient_hook = _gradient_hook or dynamo.untraced_hook(_on_gradient)
    # Optimizers may come and go over one model, and the hook stays.
    if _gradient_hook not in (getattr(parameter, "_post_accumulate_grad_hooks", None) or {}).values():
        parameter.register_post_accumulate_grad_hook(_gradient_hook)


def _on_gradient(parameter: object) -> None:
    """The engine runs its callbacks in order once backward has computed all. DDP's, which waits, comes after ours."""
    # FSDP2 calls this hook by hand, and in a pipeline it does so outside backward, where there is no wait to mark.
    if _backward_id() != _NO_BACKWARD:
        _queue(_begin_wait)


@guarded
def _begin_wait() -> None:
    if timer.enter():
        _queue(_end_wait)


@guarded
def _end_wait() -> None:
    timer.leave()

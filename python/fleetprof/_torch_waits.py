"""Brackets the two places where a PyTorch rank waits for the others: the end of backward, and a collective's wait."""

from __future__ import annotations

import sys
from typing import Any

from ._guard import guarded
from ._pulse import bracketed, pulse

_wraps_work = False
_queue: Any = None
_is_compiling: Any = None


@guarded
def watch(optimizer: Any) -> None:
    """For an optimizer that has begun to divide the steps. A process with no peers is left as it is."""
    global _wraps_work
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return
    if not _wraps_work:
        _wraps_work = True
        distributed.Work.wait = bracketed(distributed.Work.wait, computes=False)
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    parameter = next((each for each in parameters if each.requires_grad and each.is_leaf), None)
    if parameter is not None:
        watch_backward(parameter)


def watch_backward(parameter: Any) -> None:
    global _queue, _is_compiling
    torch = sys.modules["torch"]
    # Optimizers may come and go over one model, and the hook stays.
    if _on_gradient in (getattr(parameter, "_post_accumulate_grad_hooks", None) or {}).values():
        return
    _queue, _is_compiling = torch.autograd.Variable._execution_engine.queue_callback, torch.compiler.is_dynamo_compiling
    parameter.register_post_accumulate_grad_hook(_on_gradient)


def _on_gradient(_: object) -> None:
    """The engine runs its callbacks in order once backward has computed all. DDP's, which waits, comes after ours."""
    if not _is_compiling():
        _queue(_after_backward)


def _after_backward() -> None:
    if pulse.enter():
        _queue(pulse.leave)

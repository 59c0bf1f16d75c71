"""Marks PyTorch's ways to save a checkpoint."""

from __future__ import annotations

import io
from types import ModuleType

from .._patching.intercept import Call
from .._steps import stalls
from .._steps.timer import Stall

DISTRIBUTED = "torch.distributed.checkpoint"


def watch_save(torch: ModuleType) -> None:
    for owner in (torch, torch.serialization):
        stalls.mark(owner, "save", Stall.SAVING, "torch.save", unless=_pickles_a_tensor)


def watch_distributed_saves(package: ModuleType) -> None:
    """Of an asynchronous save, only the part that holds the training thread is marked."""
    for owner in (package, package.state_dict_saver):
        for function in ("save", "async_save", "save_state_dict"):
            if hasattr(owner, function):
                stalls.mark(owner, function, Stall.SAVING, f"{DISTRIBUTED}.{function}")


def _pickles_a_tensor(call: Call) -> bool:
    """PyTorch calls `save` like this whenever a tensor is pickled, as for `all_gather_object`."""
    is_old_format = call.kwargs.get("_use_new_zipfile_serialization") is False
    return is_old_format and len(call.args) == 2 and isinstance(call.args[1], io.BytesIO)

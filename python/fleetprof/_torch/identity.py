"""Who a PyTorch process is: its rank, its job's name, and its devices."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from .._worker import identity, job_name
from .._worker.hook import Hook
from . import devices
from .groups import C10D

# The hook that was last told of a default group, and that group. A strong reference would keep a destroyed group's
# threads and sockets.
_told_hook: Hook | None = None
_told_group: Callable[[], object] | None = None


def of_job(optimizer: object = None) -> dict[str, Any]:
    return {**identity.of_framework("pytorch", "torch"), **_rank(), "devices": devices.in_use(optimizer) or []}


def tell_process_group(hook: Hook) -> bool:
    """For each step, since a job may make its group after it has attached, or make a new one. False if it has none."""
    global _told_hook, _told_group
    group = _default_group()
    if group is None:
        return False
    if hook is not _told_hook or _told_group is None or group is not _told_group():
        _told_hook = hook
        _told_group = weakref.ref(group)
        hook.identify(_rank())
        _agree_on_job_name(sys.modules[C10D], hook.identify)
    return True


def _default_group() -> object | None:
    c10d = sys.modules.get(C10D)
    return None if c10d is None else c10d.GroupMember.WORLD


def _rank() -> dict[str, Any]:
    if _default_group() is None:
        return {}
    c10d = sys.modules[C10D]
    return {"rank": c10d.get_rank(), "world_size": c10d.get_world_size()}


def _agree_on_job_name(c10d: Any, identify: job_name.Identify) -> None:
    # The ranks of one torchrun have one environment.
    if os.environ.get("LOCAL_WORLD_SIZE") == str(c10d.get_world_size()) and job_name.master_address():
        return
    method = urlsplit(c10d._default_pg_init_method or "")
    if method.scheme == "tcp":
        proposal = job_name.address(method.netloc)
    elif method.scheme == "file":
        proposal = f"{os.uname().nodename}:{method.path}"
    else:
        proposal = job_name.master_address() or f"{os.uname().nodename}:pid{os.getpid()}"
    store = c10d._get_default_store()

    def first_proposal() -> str:
        return str(store.compare_set(job_name.STORE_KEY, "", os.fsencode(proposal)).decode(errors="replace"))

    job_name.agree(proposal, first_proposal, identify)

"""The name that all workers of one job share, and no other job has.

Inside a Slurm allocation it is `ID/NAME`, since one allocation may run several jobs.
"""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Callable
from typing import Any

from .._patching.guard import guarded, start_thread

Identify = Callable[[dict[str, Any]], object]

# Where the ranks agree on a spelling, in their framework's key-value store.
STORE_KEY = "fleetprof/job"
# Addresses that mean another machine on each host.
_OWN_ADDRESSES = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
# A thread that comes back from the framework while Python shuts down aborts the process, so exit waits for it.
_EXIT_SECONDS = 0.5


def of(rendezvous: str | None) -> str:
    """`rendezvous` is where the framework's processes met, if it has said so."""
    chosen = os.environ.get("FLEETPROF_JOB")
    if chosen:
        return chosen
    parts = (os.environ.get("SLURM_JOB_ID"), _run_id() or rendezvous or master_address())
    # A path need not be valid UTF-8, and a name must be.
    return "/".join(filter(None, parts)).encode(errors="replace").decode()


def agree(proposal: str, first_proposal: Callable[[], str], identify: Identify) -> None:
    """Hosts may spell one address differently, as `localhost` and by name. All take the first spelling in the store."""
    if os.environ.get("FLEETPROF_JOB") or _run_id():
        return
    identify({"rendezvous": proposal})

    def adopt_first_proposal() -> None:
        # A store that has closed, or cannot compare, leaves each worker with its own spelling.
        with contextlib.suppress(RuntimeError):
            identify({"rendezvous": first_proposal()})

    atexit.register(guarded(start_thread(adopt_first_proposal).join), _EXIT_SECONDS)


def _run_id() -> str | None:
    """torchrun's default is "none". The allocation's id is a common choice, and says no more than that."""
    run_id = os.environ.get("TORCHELASTIC_RUN_ID")
    return None if run_id in ("none", os.environ.get("SLURM_JOB_ID")) else run_id


def master_address() -> str | None:
    host = os.environ.get("MASTER_ADDR")
    port = os.environ.get("MASTER_PORT")
    return address(f"{host}:{port}") if host and port else None


def address(host_and_port: str) -> str:
    host, _, port = host_and_port.rpartition(":")
    return f"{os.uname().nodename}:{port}" if host.strip("[]") in _OWN_ADDRESSES else host_and_port

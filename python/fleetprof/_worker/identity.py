"""Who this process is, by what its framework says, and else by its launcher's variables."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from . import command_line, job_name

_RANK_VARIABLES = ("RANK", "JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def of_framework(name: str, module: str) -> dict[str, Any]:
    """`name` is what profiles call the framework, and `module` what Python does."""
    return {"framework": name, "framework_version": str(getattr(sys.modules.get(module), "__version__", ""))}


def of_command() -> dict[str, Any]:
    """From `sys.argv`, where a spawned worker has its parent's arguments, and `python -c` does not have its code."""
    return {"command": command_line.without_secrets([sys.executable or "python", *getattr(sys, "argv", ())])}


def of_task(role: str, index: int, cluster: Mapping[str, Sequence[str] | Mapping[Any, str]]) -> dict[str, Any]:
    """A TensorFlow task and its cluster, under the names that the aggregator reads from device names."""
    addresses = {
        f"{name.lower()}-{task}": str(address)
        for name, tasks in cluster.items()
        for task, address in (tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks))
    }
    return {} if role == "localhost" else {"task": f"{role.lower()}-{index}", "cluster": addresses}


def of_process(told: Mapping[str, Any]) -> dict[str, Any]:
    """What frameworks have `told` beats the environment, which a process may have inherited from another.

    A `fallback_rank` counts only if nothing else gives a rank, and a `rendezvous` goes into the job's name.
    """
    identity = {**_from_environment(), **told}
    fallback_rank = identity.pop("fallback_rank", None)
    if identity["rank"] is None:
        identity["rank"] = fallback_rank
    identity["job"] = job_name.of(identity.pop("rendezvous", None))
    return identity


def _from_environment() -> dict[str, Any]:
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    identity: dict[str, Any] = {
        "pid": os.getpid(),
        "rank": next((int(rank) for rank in ranks if rank.isdecimal()), None),
        "world_size": next((int(size) for size in sizes if size.isdecimal()), None),
    }
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        identity.update(of_task(config["task"]["type"], int(config["task"]["index"]), config.get("cluster", {})))
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    return identity

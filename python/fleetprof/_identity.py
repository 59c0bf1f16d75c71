"""Who this process is, by its launcher's variables."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

_RANK_VARIABLES = ("RANK", "JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_JOB_VARIABLES = ("FLEETPROF_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID")


def of_task(job_name: str, index: int, cluster: Mapping[str, Sequence[str] | Mapping[Any, str]]) -> dict[str, Any]:
    """A TensorFlow task and its cluster, under the names that the aggregator reads from device names."""
    addresses = {
        f"{name.lower()}-{task}": str(address)
        for name, tasks in cluster.items()
        for task, address in (tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks))
    }
    return {} if job_name == "localhost" else {"task": f"{job_name.lower()}-{index}", "cluster": addresses}


def of_framework(told: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """The environment again, since jobs set it as they start, and then what a framework has `told`.

    A `fallback_rank` counts only if nothing else gives a rank. A task that is `known` stays.
    """
    identity = {**from_environment(), **{key: known[key] for key in ("task", "cluster") if key in known}, **told}
    fallback = identity.pop("fallback_rank", known.get("rank"))
    return identity if identity["rank"] is not None else {**identity, "rank": fallback}


def from_environment() -> dict[str, Any]:
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    jobs = (os.environ.get(name, "") for name in _JOB_VARIABLES)
    identity: dict[str, Any] = {
        "pid": os.getpid(),
        "rank": next((int(rank) for rank in ranks if rank.isdecimal()), None),
        "world_size": next((int(size) for size in sizes if size.isdecimal()), None),
        # torchrun's default id is "none".
        "job": next((job for job in jobs if job not in ("", "none")), ""),
    }
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        identity.update(of_task(config["task"]["type"], int(config["task"]["index"]), config.get("cluster", {})))
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    return identity

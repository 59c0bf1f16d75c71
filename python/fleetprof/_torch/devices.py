"""The GPUs of a PyTorch job. Nothing here starts a runtime that the job has not started."""

from __future__ import annotations

import sys
from typing import Any

from .._capture.tracer import Memory
from .._patching.guard import guarded
from .._worker import gpu_uuid


def type_in_use() -> str | None:
    """As PyTorch names it. ROCm's is `cuda` too."""
    torch = sys.modules["torch"]
    return next(
        (name for name in ("xpu", "cuda") if hasattr(torch, name) and getattr(torch, name).is_initialized()), None
    )


@guarded
def in_use(optimizer: Any) -> list[dict[str, Any]]:
    """For the hello: those that hold the optimizer's parameters, or else the calling thread's current one."""
    device_type = type_in_use()
    if device_type is None:
        return []
    runtime = getattr(sys.modules["torch"], device_type)
    groups = () if optimizer is None else optimizer.param_groups
    places = {parameter.device for group in groups for parameter in group["params"]}
    indices = sorted(place.index for place in places if place.type == device_type) or [runtime.current_device()]
    return [_describe(index, runtime.get_device_properties(index)) for index in indices]


@guarded
def kineto_properties() -> list[dict[str, Any]]:
    """All that the process can see, as `deviceProperties` in a Kineto file."""
    device_type = type_in_use()
    if device_type is None:
        return []
    runtime = getattr(sys.modules["torch"], device_type)
    return [_as_kineto(index, runtime.get_device_properties(index)) for index in range(runtime.device_count())]


@guarded
def with_memory() -> list[int]:
    """The indices of those on which PyTorch's allocator has ever held memory."""
    device_type = type_in_use()
    if device_type is None:
        return []
    return [index for index in range(getattr(sys.modules["torch"], device_type).device_count()) if memory(index).peak]


def memory(index: int) -> Memory:
    allocated = _allocator_stats(index).get("allocated_bytes", {}).get("all", {})
    return Memory(allocated.get("current", 0), allocated.get("peak", 0))


def allocations() -> int:
    """How many tensors the job has ever made on its devices."""
    counts = (_allocator_stats(index).get("allocation", {}).get("all", {}) for index in with_memory() or [])
    return sum(count.get("allocated", 0) for count in counts)


def _allocator_stats(index: int) -> dict[str, Any]:
    """It makes no call into the device's runtime, so any thread may ask at any time."""
    runtime = getattr(sys.modules["torch"], type_in_use() or "cuda")
    try:
        return dict(runtime.memory_stats_as_nested_dict(index))
    except RuntimeError:
        # An allocator that the job has plugged in may keep no counts.
        return {}


def _describe(index: int, properties: Any) -> dict[str, Any]:
    return {
        "kind": "gpu",
        "index": index,
        "model": properties.name,
        "uuid": _uuid(index, properties),
        "memory_bytes": properties.total_memory,
        "multiprocessors": getattr(properties, "multi_processor_count", None),
        "compute_capability": f"{properties.major}.{properties.minor}" if hasattr(properties, "major") else None,
    }


def _as_kineto(index: int, properties: Any) -> dict[str, Any]:
    fields = {
        "id": index,
        "name": properties.name,
        "uuid": _uuid(index, properties),
        "totalGlobalMem": properties.total_memory,
        "numSms": getattr(properties, "multi_processor_count", None),
        "computeMajor": getattr(properties, "major", None),
        "computeMinor": getattr(properties, "minor", None),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _uuid(index: int, properties: Any) -> str | None:
    """In NVML's form, which ties the device to its counters. PyTorch 2.4 does not tell it."""
    return f"GPU-{properties.uuid}" if hasattr(properties, "uuid") else gpu_uuid.of(index)

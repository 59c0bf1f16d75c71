"""A GPU's UUID, for a framework that does not tell it. Only that ties a worker to the driver's counters."""

from __future__ import annotations

import os


def of(index: int) -> str | None:
    """In NVML's form. `index` is CUDA's in this process. None if the job has not loaded and started CUDA."""
    # Not at the top, because each Python process under `fleetprof run` would pay for loading them.
    import ctypes
    import uuid

    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None
    device = ctypes.c_int()
    found = ctypes.create_string_buffer(16)
    if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid(found, device):
        return None
    return f"GPU-{uuid.UUID(bytes=found.raw)}"

"""Each traced step's peak memory, and the time for which its cgroup was throttled. A side thread samples them."""

from __future__ import annotations

import contextlib
import os
import resource
from pathlib import Path

from .._agent.link import Header
from .._patching.guard import guarded
from .tracer import Memory, Tracer

# The key in cpu.stat of cgroup v2 and of v1, each with its unit in nanoseconds.
_THROTTLED_KEYS = {b"throttled_usec": 1000, b"throttled_time": 1}


class Usage:
    """The job's own peaks are never reset, so a step's is exact if it sets a new one, and else the highest sample."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._cgroups = cpu_stat_files(Path("/"))
        self._process: list[Memory] = []
        self._devices: list[Memory] = []
        self._throttled_ns: list[int] = []

    @guarded
    def add_to(self, step: Header | None) -> None:
        """Takes a sample, and counts it for the step that is under way. The fields are those of collector's Marker."""
        process, devices = _process_memory(), self._tracer.device_memory()
        throttled_ns = [ns for file in self._cgroups if (ns := read_throttled_ns(file)) is not None]
        if step is not None:
            _raise_peak(step, "peak_process_memory_bytes", self._process, process)
            _raise_peak(step, "peak_device_memory_bytes", self._devices, devices)
            growth = [now - before for before, now in zip(self._throttled_ns, throttled_ns)]
            if growth:
                step["throttled_ns"] = step.get("throttled_ns", 0) + max(0, *growth)
        self._process = process
        self._devices = devices
        self._throttled_ns = throttled_ns


def _raise_peak(step: Header, field: str, earlier: list[Memory], present: list[Memory]) -> None:
    new_peaks = [now.peak for before, now in zip(earlier, present) if now.peak > before.peak]
    if present:
        step[field] = max(step.get(field, 0), *new_peaks, *(now.in_use for now in present))


def _process_memory() -> list[Memory]:
    with contextlib.suppress(OSError):
        resident_pages = int(_read("/proc/self/statm").split()[1])
        peak_kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return [Memory(resident_pages * resource.getpagesize(), peak_kibibytes << 10)]
    return []


def cpu_stat_files(root: Path) -> list[Path]:
    """Those of this process's cgroup and of the ones above it that have a quota."""
    files = []
    with contextlib.suppress(OSError):
        for line in _read(root / "proc/self/cgroup").splitlines():
            _, controllers, path = os.fsdecode(line).split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # A container may see its own cgroup as the root of the hierarchy.
            own = Path(path.lstrip("/"))
            folders = [root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents)]
            files += [folder / "cpu.stat" for folder in folders if _has_quota(folder)]
    return files


def _has_quota(cgroup: Path) -> bool:
    for name in ("cpu.max", "cpu.cfs_quota_us"):
        with contextlib.suppress(OSError):
            return _read(cgroup / name)[:1].isdigit()
    return False


def read_throttled_ns(cpu_stat: Path) -> int | None:
    with contextlib.suppress(OSError):
        for line in _read(cpu_stat).splitlines():
            key, _, value = line.partition(b" ")
            if key in _THROTTLED_KEYS:
                return int(value) * _THROTTLED_KEYS[key]
    return None


def _read(path: str | Path) -> bytes:
    """With as few system calls as can be, since each makes a busy training thread hand the GIL over."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 14)
    finally:
        os.close(descriptor)

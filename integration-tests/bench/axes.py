"""How the cost of a merge and a diagnosis grows when one axis of a job is ten times its usual size.

Needs a release build, JAX's environment in VENVS, and the reference generators. `.ci/bench` runs it.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

from measure import SHARED, Cost, judge, median, timed, warm

RUNS = 3
GROWTH = 10
# The cost of an event may rise by this much, as it does once a job no longer fits the processor's caches.
MOST_RISE = 2.0
OP_MICROS = 20


@dataclass(frozen=True)
class Job:
    """PyTorch traces in which every op has its own name, and launches one kernel."""

    ranks: int = 4
    steps: int = 5
    ops: int = 5000
    stack_depth: int = 100
    streams: int = 4
    name_bytes: int = 40

    def events(self, rank: int) -> Iterator[dict[str, object]]:
        step_micros = (self.ops + 100) * OP_MICROS

        def span(category: str, name: str, start: float, micros: float, **more: object) -> dict[str, object]:
            return {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": 100 + rank,
                "tid": 1,
                "ts": start,
                "dur": micros,
            } | more

        for step in range(self.steps):
            began = 1e9 + step * step_micros
            yield span("user_annotation", f"ProfilerStep#{step}", began, step_micros)
            for depth in range(self.stack_depth):
                margin = (depth + 1) / 100
                name = f"model/layers.py({depth + 1}): forward_{depth}"
                yield span("python_function", name, began + margin, step_micros - 2 * margin)
            for op in range(self.ops):
                start = began + (op + 10) * OP_MICROS
                name = f"op_{op}".ljust(self.name_bytes, "x")
                link = {"correlation": 1 + step * self.ops + op}
                yield span("cpu_op", name, start, 12)
                yield span("cuda_runtime", "cudaLaunchKernel", start + 2, 5, args=link)
                yield span("kernel", f"{name}_kernel", start + 10, 18, args=link, pid=0, tid=7 + op % self.streams)

    def write(self, folder: Path) -> None:
        for rank in range(self.ranks):
            head = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": self.ranks}}
            # Event by event, because a child's peak memory starts from its parent's.
            with (folder / f"rank{rank}.json").open("w") as file:
                file.write(json.dumps(head).removesuffix("}") + ', "traceEvents": [')
                file.writelines("," * (place > 0) + json.dumps(event) for place, event in enumerate(self.events(rank)))
                file.write("]}")


def write_xspaces(events: int, folder: Path) -> None:
    generator = [f"{os.environ['VENVS']}/jax/bin/python", str(SHARED / "bench/xspace_scale.py"), str(folder)]
    subprocess.run([*generator, "--hosts", "2", "--events", str(events)], check=True, stdout=subprocess.DEVNULL)


def measure(name: str, write: Callable[[Path], None]) -> tuple[Cost, int]:
    """Prints its row, and returns the cost and the size of the input."""
    with tempfile.TemporaryDirectory() as folder:
        traces, out = Path(folder, "traces"), Path(folder, "out")
        traces.mkdir()
        write(traces)
        merges, diagnoses = [], []
        for _ in range(RUNS):
            shutil.rmtree(out, ignore_errors=True)
            warm(traces)
            merges.append(timed("merge", traces, "--out", out))
            diagnoses.append(timed("diagnose", out))
        size = sum(file.stat().st_size for file in traces.iterdir())
    costs = [median(merges), median(diagnoses)]
    cells = " | ".join(f"{cost.seconds:.2f} s, {cost.peak_mb:.0f} MB" for cost in costs)
    print(f"| {name} | {size / 1e6:.0f} MB | {cells} |", flush=True)
    return costs[0] + costs[1], size


def main() -> int:
    print("| Job | Traces | `merge` | `diagnose` |\n|---|---|---|---|")
    job = Job()
    usual = measure("usual", job.write)
    pairs = {}
    for axis in (field.name for field in fields(job)):
        larger = replace(job, **{axis: GROWTH * getattr(job, axis)})
        pairs[axis] = (usual, measure(f"{axis} x{GROWTH}", larger.write))
    small, large = (measure(f"XSpaces of {n:,} events", partial(write_xspaces, n)) for n in (10**6, GROWTH * 10**6))
    pairs["XSpace events"] = (small, large)

    results = []
    for axis, ((before, bytes_before), (after, bytes_after)) in pairs.items():
        growth = bytes_after / bytes_before
        results.append(
            (f"{axis}: the input's growth over the time's", growth * before.seconds / after.seconds, 1 / MOST_RISE)
        )
        results.append(
            (f"{axis}: the input's growth over the memory's", growth * before.peak_mb / after.peak_mb, 1 / MOST_RISE)
        )
    return judge(results)


if __name__ == "__main__":
    sys.exit(main())

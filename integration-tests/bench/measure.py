"""What the benchmarks share: timing real processes, and judging figures against their targets."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "target/release/fleetprof"
SHARED = Path(os.environ.get("FLEETPROF_SHARED", ROOT.parent / "shared"))


@dataclass
class Cost:
    seconds: float
    peak_mb: float

    def __add__(self, later: Cost) -> Cost:
        return Cost(self.seconds + later.seconds, max(self.peak_mb, later.peak_mb))


# Each peer's name and cost, ours, and the floor's.
TABLE: list[tuple[str, Cost, Cost, Cost]] = []


def timed(*args: object, program: object = BINARY) -> Cost:
    """Wall time and peak resident memory of one command, start-up included."""
    began = time.perf_counter()
    process = subprocess.Popen([str(program), *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{program} {' '.join(map(str, args))} failed")
    return Cost(time.perf_counter() - began, usage.ru_maxrss / 1024)


def ask(*args: object) -> Any:
    return json.loads(subprocess.check_output([BINARY, *map(str, args), "--format", "json"]))


def median(costs: list[Cost]) -> Cost:
    """The median time, and the highest peak."""
    return Cost(sorted(cost.seconds for cost in costs)[len(costs) // 2], max(cost.peak_mb for cost in costs))


def shared_script(name: str, *args: object, python: str = sys.executable) -> Any:
    """Runs a generator or a peer's baseline, and returns the JSON of its last line."""
    output = subprocess.check_output([python, SHARED / "bench" / name, *map(str, args)], stderr=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


def warm(folder: Path) -> None:
    """Every contender starts alike: its input in the page cache, and no earlier writes left to flush.

    A virtual machine hands idle memory back to its host and pays dearly for the next touch, so that is paid here too.
    """
    os.sync()
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass
    # In another process, because a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, "-c", "b'1' * (1 << 30)"], check=True)


def floor(folder: Path) -> Cost:
    """Only reading the files, and decompressing those that are compressed."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    warm(folder)
    return median([timed("-dcf", *files, program="gzip") for _ in range(5)])


def judge(results: list[tuple[str, float, float]]) -> int:
    """Prints each (name, ratio, least ratio allowed), and returns the exit status."""
    for name, ratio, target in results:
        print(f"{'ok  ' if ratio >= target else 'MISS'} {name}: {ratio:.2f}x (target {target:g}x)")
    return int(any(ratio < target for _, ratio, target in results))

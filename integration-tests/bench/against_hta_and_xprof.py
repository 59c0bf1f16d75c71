"""Files to a dumped profile plus `top`: fleetprof against HTA and xprof in one run, and a 2 GB trace's memory.

Needs a release build, the peers' environments in VENVS, and the reference generators. `.ci/full` runs it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import SHARED, TABLE, Cost, floor, judge, median, shared_script, timed, warm

RUNS = 5


def ours(traces: Path, out: Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    warm(traces)
    return timed("merge", traces, "--out", out) + timed("top", out)


def main() -> int:
    torch, jax = (f"{os.environ['VENVS']}/{name}/bin/python" for name in ("torch", "jax"))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        kineto, xspace, large, out = (Path(folder, name) for name in ("kineto", "xspace", "large", "out"))
        shared_script("kineto_scale.py", kineto)
        subprocess.run([jax, SHARED / "bench/xspace_scale.py", xspace], check=True, stdout=subprocess.DEVNULL)
        for name, traces, python, target in (("hta", kineto, torch, 50), ("xprof", xspace, jax, 8)):
            cost = median([ours(traces, out) for _ in range(RUNS)])
            report = shared_script(f"{name}_baseline.py", traces, python=python)
            peer = Cost(report.get("total_s") or report["seconds"], report["peak_rss_mb"])
            TABLE.append((name, peer, cost, floor(traces)))
            for who, spent in ((name, peer), ("ours", cost)):
                print(f"     {who}: {spent.seconds:.2f} s, {spent.peak_mb:.0f} MB", flush=True)
            results.append((f"{name}'s time over ours", peer.seconds / cost.seconds, float(target)))
            results.append((f"{name}'s memory over ours", peer.peak_mb / cost.peak_mb, 5))
        shared_script("kineto_scale.py", large, "--ranks", 1, "--total-mb", 2000)
        cost = ours(large, out)
        print(f"     one trace of 2 GB: {cost.seconds:.2f} s, {cost.peak_mb:.0f} MB")
        results.append(("500 MB over the memory for 2 GB", 500 / cost.peak_mb, 1))
    return judge(results)


if __name__ == "__main__":
    sys.exit(main())

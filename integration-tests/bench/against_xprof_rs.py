"""Totals by event over eight XSpaces: fleetprof against xprof-rs, which stores nothing, in one run.

Needs a release build, the peers' environments in VENVS, and the reference generators. `.ci/bench` runs it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measure import SHARED, TABLE, Cost, floor, judge, median, timed, warm

RUNS = 5


def main() -> int:
    venvs = Path(os.environ["VENVS"])
    runs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        traces, out = Path(folder, "traces"), Path(folder, "out")
        generator = [venvs / "jax/bin/python", SHARED / "bench/xspace_scale.py", traces]
        subprocess.run(generator, check=True, stdout=subprocess.DEVNULL)
        for _ in range(RUNS):
            shutil.rmtree(out, ignore_errors=True)
            warm(traces)
            runs["xprof-rs"].append(timed("aggregate_xplane_events", traces, program=venvs / "xprof-rs/bin/xprof-rs"))
            runs["top on the files"].append(timed("top", traces))
            runs["merge"].append(timed("merge", traces, "--out", out))
            runs["merge and top"].append(runs["merge"][-1] + timed("top", out))
            runs["diagnose"].append(timed("diagnose", out))
        costs = {name: median(repeats) for name, repeats in runs.items()}
        peer, stored = costs["xprof-rs"], costs["merge and top"]
        TABLE.append(("xprof-rs", peer, stored, floor(traces)))
    for name, cost in costs.items():
        print(f"     {name}: {cost.seconds:.2f} s, {cost.peak_mb:.0f} MB", flush=True)
    return judge(
        [
            ("xprof-rs's time over top on the files", peer.seconds / costs["top on the files"].seconds, 1),
            ("xprof-rs's time over merge and top", peer.seconds / stored.seconds, 0.5),
            ("xprof-rs's memory over merge and top", peer.peak_mb / stored.peak_mb, 1),
            ("merge's time over diagnose", costs["merge"].seconds / costs["diagnose"].seconds, 1),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())

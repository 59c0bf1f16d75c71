"""Files to a dumped profile plus one `op` and one `scope` query: fleetprof against real tfprof, in one run.

Needs a release build, TensorFlow, and the reference generators. `.ci/full` runs it.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import BINARY, TABLE, Cost, ask, floor, judge, median, shared_script, timed, warm

RUNS = 5
VIEWS = ["scope", "graph", "op", "code", "advise"]
OPTIONS = ["-order_by", "micros", "-select", "micros,bytes,occurrence"]


def queries(*profile: object) -> Cost:
    return timed("op", *profile, "-max_depth", 20, *OPTIONS) + timed("scope", *profile, "-max_depth", 3, *OPTIONS)


def offline(capture: Path, out: Path, *flags: object) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    warm(capture)
    return timed("merge", capture / "hosts", "--out", out, *flags)


def through_agents(capture: Path, scratch: Path) -> Cost:
    """From the capture command on, with the daemons already connected. The peak is the aggregator's."""
    shutil.rmtree(scratch, ignore_errors=True)
    serve = [str(BINARY), "aggregator", "--listen", "127.0.0.1:0", "--repository-root", str(scratch)]
    daemons = [subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)]
    try:
        assert daemons[0].stdout is not None
        remote = ["--aggregator", daemons[0].stdout.readline().decode().split()[1].removeprefix("grpc=")]
        hosts = sorted((capture / "hosts").iterdir())
        for host in hosts:
            flags = ["--host-name", host.name, "--watch", str(host), "--state-dir", str(scratch / host.name)]
            daemons.append(subprocess.Popen([str(BINARY), "agent", *remote, *flags], stderr=subprocess.DEVNULL))
        while len(ask("status", *remote)["hosts"]) < len(hosts):
            time.sleep(0.05)
        warm(capture)
        cost = timed("capture", *remote, "--duration-ms", 1, "--session-id", "s") + queries("s", *remote)
        peak_kb = Path(f"/proc/{daemons[0].pid}/status").read_text().split("VmHWM:")[1].split()[0]
        return Cost(cost.seconds, int(peak_kb) / 1024)
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


def check_sums(capture: Path, profile: Path) -> None:
    expected = json.loads((capture / "expected.json").read_text())
    assert json.loads((profile / "manifest.json").read_text())["profile_pb_caveats"] == []
    for host, micros in expected["micros_by_host_and_op"].items():
        steps = [ask("op", profile, "--host", host, "-max_depth", 99, "-step", n) for n in range(expected["steps"])]
        rows = [row for step in steps for row in step["children"]]
        assert {op: sum(row["exec_micros"] for row in rows if row["name"] == op) for op in micros} == micros, host
        assert {step["total_requested_bytes"] for step in steps} == {expected["requested_bytes_per_host_step"]}
    wholes = [ask("scope", profile, "-max_depth", 1, "-step", step) for step in range(expected["steps"])]
    assert sum(whole["total_exec_micros"] for whole in wholes) == expected["micros_over_all_steps"]
    assert sum(whole["total_run_count"] for whole in wholes) == expected["node_stats"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, help="a capture that tfprof_scale.py has written already")
    parser.add_argument("--without-peer", action="store_true", help="time only fleetprof, as when tuning")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        capture, out, live = args.input or Path(folder, "capture"), Path(folder, "out"), Path(folder, "live")
        if not args.input:
            shared_script("tfprof_scale.py", capture)
        runs: dict[str, list[Cost]] = {}
        # In turns, so that a slow spell of the machine falls on all alike.
        for _ in range(RUNS):
            runs.setdefault("merge, one thread", []).append(offline(capture, out, "--threads", 1))
            runs.setdefault("merge, two threads", []).append(offline(capture, out, "--threads", 2))
            runs.setdefault("offline", []).append(offline(capture, out) + queries(out))
            runs.setdefault("diagnose", []).append(timed("diagnose", out))
            runs.setdefault("through agents", []).append(through_agents(capture, live))
            for view in VIEWS:
                runs.setdefault(f"{view} alone", []).append(timed(view, out, "-max_depth", 20, *OPTIONS))
        costs = {name: median(all_runs) for name, all_runs in runs.items()}
        ours = costs["offline"]
        # `capture` ends with the diagnosis, so the same work offline has it too.
        diagnosed = ours + costs["diagnose"]
        results = [
            ("two threads over one", costs["merge, one thread"].seconds / costs["merge, two threads"].seconds, 1.7),
            ("offline time over the time through agents", diagnosed.seconds / costs["through agents"].seconds, 0.5),
        ]
        if not args.without_peer:
            for profile in (out, live / "s"):
                check_sums(capture, profile)
            print("ok   every sum in expected.json is exact, offline and through agents")
            warm(capture)
            peer = shared_script("tfprof_baseline.py", capture)
            costs["tfprof"] = Cost(peer["seconds"]["total"], peer["peak_rss_mb"])
            TABLE.append(("tfprof", costs["tfprof"], ours, floor(capture / "hosts")))
            results.append(("tfprof's time over ours", costs["tfprof"].seconds / ours.seconds, 150))
            results.append(("tfprof's memory over ours", costs["tfprof"].peak_mb / ours.peak_mb, 10))
            reopened = costs["tfprof, to reopen and answer op"] = Cost(
                peer["reopen_and_op_query_seconds"], float("nan")
            )
            results += [
                (f"that time over our {it}", reopened.seconds / costs[f"{it} alone"].seconds, 5) for it in VIEWS
            ]
    for name, cost in costs.items():
        print(f"     {name}: {cost.seconds:.2f} s, {cost.peak_mb:.0f} MB")
    return judge(results)


if __name__ == "__main__":
    sys.exit(main())

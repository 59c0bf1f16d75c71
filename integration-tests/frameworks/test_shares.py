"""Aggregators whose clocks differ still start together, and their shares join on one clock."""

import json
import shutil

from conftest import SHARED, Cluster, ask, run
from test_tf_cluster import clock_ahead_by

AHEAD_S = 200


def test_an_aggregator_with_a_wrong_clock(cluster, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("LD_PRELOAD", clock_ahead_by(AHEAD_S, tmp_path)["LD_PRELOAD"])
        ahead = Cluster(tmp_path / "ahead")
    cluster.processes.append(ahead.aggregator)
    ahead.processes = cluster.processes
    for rank, home in enumerate([cluster, cluster, ahead, ahead]):
        (tmp_path / f"in/h{rank}").mkdir(parents=True)
        shutil.copy(SHARED / f"corpus/kineto/slow_op/rank{rank}.json.gz", tmp_path / f"in/h{rank}")
        home.agent(f"h{rank}", "--watch", tmp_path / f"in/h{rank}")

    both = f"{cluster.address},{ahead.address}"
    done = run("capture", "--aggregator", both, "--session-id", "s", "--delay-ms", 2000, "--duration-ms", 100)
    run("merge", *done.stdout.decode().splitlines(), "--out", tmp_path / "joined")
    starts = [home.manifest("s")["options"]["start_ns"] for home in (cluster, ahead)]
    hosts = json.loads((tmp_path / "joined/manifest.json").read_text())["hosts"]
    # Every host has the first aggregator's clock, though two were pinged by one that is 200 s ahead.
    assert len(hosts) == 4 and all(abs(it["clock_offset_ns"]) <= 2 * it["clock_error_ns"] < 10**9 for it in hosts)
    assert abs(starts[1] - starts[0] - AHEAD_S * 10**9) <= hosts[2]["clock_error_ns"]

    run("merge", *(f"h{rank}={tmp_path}/in/h{rank}" for rank in range(4)), "--out", tmp_path / "offline")
    joined, offline = (ask("diagnose", tmp_path / name) for name in ("joined", "offline"))
    assert joined["verdict"] == offline["verdict"] == "straggler"
    assert joined["findings"][0]["hosts"] == offline["findings"][0]["hosts"]


def test_a_share_that_is_recovered_is_still_only_a_share(cluster, tmp_path):
    killed = Cluster(tmp_path / "killed")
    cluster.processes.append(killed.aggregator)
    killed.processes = cluster.processes
    cluster.agent("a")
    killed.agent("b")
    both = f"{cluster.address},{killed.address}"
    run("capture", "--aggregator", both, "--session-id", "s", "--duration-ms", 0, "--wait", "--detach")
    killed.aggregator.kill()
    killed.aggregator.wait()
    again = Cluster(tmp_path / "killed")
    cluster.processes.append(again.aggregator)
    assert b"only share 2 of the 2" in again.run("stop", "s").stderr

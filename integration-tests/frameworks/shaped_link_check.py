"""Real gloo ranks, each in a network namespace of its own, with one link shaped by `tc`.

It starts PyTorch four times and is slow, so only `.ci/full` names this file.
"""

import os
import subprocess
from pathlib import Path

import pytest
from conftest import HOOKED, Cluster, wait_until
from test_jobs import PYTHONS

JOB = Path(__file__).parent / "jobs/gloo_mesh.py"
HOSTS = ["h0", "h1", "h2", "h3"]
SHAPE = "root tbf rate 80mbit burst 64kb latency 200ms"
SHAPED_BYTES_PER_S = 10e6
PAYLOAD_BYTES = 2_000_000


class Namespace:
    """A network namespace, which ends with the cluster's processes."""

    def __init__(self, cluster: Cluster) -> None:
        self.pid = cluster.start(["unshare", "--net", "sleep", "infinity"]).pid
        wait_until(lambda: os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        self.enter = ["nsenter", "--target", str(self.pid), "--net"]

    def run(self, *commands: str) -> None:
        for command in commands:
            subprocess.run([*self.enter, *command.split()], check=True)


def plug_in(switch: Namespace, host: Namespace, rank: int) -> None:
    switch.run(
        f"ip link add name port{rank} type veth peer name eth0 netns {host.pid}",
        f"ip link set dev port{rank} master switch up",
    )
    # The addresses are kept for documentation, and exist only in these namespaces.
    host.run(f"ip address add 192.0.2.{rank + 1}/24 dev eth0", "ip link set dev eth0 up", "ip link set dev lo up")


def test_the_host_behind_a_shaped_link_is_named_and_priced(cluster: Cluster) -> None:
    switch = Namespace(cluster)
    switch.run("ip link add name switch type bridge", "ip link set dev switch up")
    namespaces = [Namespace(cluster) for _ in HOSTS]
    for rank, (host, namespace) in enumerate(zip(HOSTS, namespaces, strict=True)):
        plug_in(switch, namespace, rank)
        cluster.agent(host)
        env = {**HOOKED, **cluster.host_env(host), "GLOO_SOCKET_IFNAME": "eth0"}
        cluster.start([*namespace.enter, PYTHONS["torch"], JOB, rank, cluster.folder / "store"], env)
    wait_until(lambda: len(cluster.workers()) == len(HOSTS))

    sound = cluster.ask("capture", "--wait", "--start-step", 5, "--steps", 6)["diagnosis"]
    assert "network" not in [finding["cause"] for finding in sound["findings"]], sound

    switch.run(f"tc qdisc add dev port2 {SHAPE}")
    namespaces[2].run(f"tc qdisc add dev eth0 {SHAPE}")
    shaped = cluster.ask("capture", "--steps", 5, "--session-id", "shaped")["diagnosis"]
    first = shaped["findings"][0]
    assert (shaped["verdict"], first["hosts"], first["ranks"]) == ("network", ["h2"], [2]), shaped
    # The shaped rank takes part in two all-reduces, one after the other.
    assert first["saving_ns_per_step"] == pytest.approx(2e9 * PAYLOAD_BYTES / SHAPED_BYTES_PER_S, rel=0.25)

    rows = cluster.ask("collectives", "shaped")["collectives"]
    assert sorted(row["ranks"] for row in rows) == [[0, 1], [0, 2], [1, 3], [2, 3]]
    for row in rows:
        assert (row["kind"], row["bytes"]) == ("all_reduce", PAYLOAD_BYTES)
        if 2 in row["ranks"]:
            assert row["bus_bytes_per_s"] == pytest.approx(SHAPED_BYTES_PER_S, rel=0.25)
        else:
            assert row["bus_bytes_per_s"] > 2 * SHAPED_BYTES_PER_S

"""FLEETPROF_PROFILER_PORT listens on loopback, unless an address says otherwise."""

import subprocess
from pathlib import Path

import pytest
from conftest import HOOKED, wait_until
from test_jobs import PYTHONS, free_port

JOBS = Path(__file__).parent / "jobs"
CLIENTS = {
    "jax": ["-m", "jax.collect_profile", "{port}", "1000", "--log_dir={logs}", "--no_perfetto_link"],
    "tensorflow": [
        "-c",
        "import tensorflow as tf; tf.profiler.experimental.client.trace('127.0.0.1:{port}', '{logs}', 1000)",
    ],
}


def listeners(process):
    lines = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    return [
        line.split()[3].replace("[::ffff:127.0.0.1]", "127.0.0.1") for line in lines if f"pid={process.pid}," in line
    ]


def start(cluster, framework, setting):
    env = {**HOOKED, **cluster.host_env("a"), "FLEETPROF_PROFILER_PORT": setting}
    job = cluster.start(
        [PYTHONS[framework], JOBS / "framework_puppet.py", framework], env, stdin=subprocess.PIPE, text=True
    )
    print(
        "until(lambda: os.path.exists(os.environ['FLEETPROF_STATE_DIR']), step); sys.exit()", file=job.stdin, flush=True
    )
    wait_until(lambda: listeners(job))
    return job


@pytest.mark.parametrize("framework, sign", [("jax", b"PjitFunction"), ("tensorflow", b"MatMul")])
def test_a_port_alone_serves_the_frameworks_client_on_loopback_only(cluster, framework, sign):
    port = free_port()
    job = start(cluster, framework, str(port))
    assert listeners(job) == [f"127.0.0.1:{port}"]
    logs = cluster.folder / "logs"
    subprocess.run(
        [PYTHONS[framework], *(word.format(port=port, logs=logs) for word in CLIENTS[framework])], check=True
    )
    (trace,) = logs.rglob("*.xplane.pb")
    assert sign in trace.read_bytes()
    (cluster.folder / "a").mkdir()
    assert job.wait(60) == 0


def test_every_interface_can_be_asked_for_by_name(cluster):
    port = free_port()
    assert listeners(start(cluster, "jax", f"0.0.0.0:{port}")) in ([f"*:{port}"], [f"0.0.0.0:{port}"])

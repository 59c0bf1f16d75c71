"""TensorFlow's, JAX's and grpcio's own clients against the aggregator, with real JAX processes behind it.

Rank 0 is traced by an agent, and rank 1, on a host that has none, by the aggregator itself where a test names it.
"""

import base64
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import SHARED, Cluster, ask, named, run

JAX = Path(os.environ["VENVS"], "jax/bin/python")
CLIENT = Path(__file__).parent / "jobs/grpc_client.py"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("stock"))
    try:
        ranks = []
        for rank, host in enumerate(("alpha", "beta")):
            flags = ["--world-size", 2, "--rank", rank, "--profiler-port", 22300 + rank, "--base-port", 22310]
            script = [JAX, SHARED / "jobs/jax_multiprocess.py", *flags, "--seconds", 900]
            ranks.append(cluster.start(script, stdout=subprocess.PIPE))
            cluster.agent(host, "--profiler-service", f"127.0.0.1:{22300 + rank}")
        for rank in ranks:
            assert any(b"ready" in line for line in rank.stdout)
        yield cluster
        assert [rank.poll() for rank in ranks] == [None] * 2
    finally:
        cluster.close()


@pytest.fixture
def call(job, stubs):
    def call(rpc, fails=None, **request):
        done = subprocess.run(
            [sys.executable, CLIENT, stubs, job.address, rpc, json.dumps(request)], capture_output=True
        )
        assert (fails.encode() in done.stderr) if fails else (done.returncode == 0), done.stderr.decode()
        return fails or json.loads(done.stdout)

    return call


def files_of(reply):
    return {tool["name"]: base64.b64decode(tool["data"]) for tool in reply["tool_data"]}


def xprof_reads(folder, scratch):
    """The op names that xprof finds in a copy of a folder."""
    copy = shutil.copytree(folder, scratch / "copy")
    code = (
        "import sys; from xprof.convert import raw_to_tool_data as c;"
        "print(c.xspace_to_tool_data(sys.argv[1:], 'overview_page', {})[0] is not None);"
        "print(c.xspace_to_tool_data(sys.argv[1:2], 'trace_viewer', {})[0])"
    )
    shown = subprocess.check_output([JAX, "-c", code, *sorted(copy.glob("*.xplane.pb"))], text=True)
    return shown.startswith("True") and "psum" in shown


def steps(hosts, host):
    return named(hosts, host)["workers"][0]["steps"]


def test_agents_trace_their_services_by_time_and_by_steps(job, tmp_path):
    job.run("capture", "--duration-ms", 1500, "--session-id", "timed")
    hosts = job.ask("hosts", "timed")
    assert len(set(steps(hosts, "alpha")) & set(steps(hosts, "beta"))) >= 2
    assert xprof_reads(job.session("timed"), tmp_path)
    job.run("capture", "--steps", 2, "--session-id", "counted")
    assert [len(steps(job.ask("hosts", "counted"), host)) for host in ("alpha", "beta")] == [2, 2]


def test_a_host_with_no_agent_is_dialled_and_a_closed_port_fails_alone(job):
    addresses = ["--service-address", "127.0.0.2:22301", "--service-address", "127.0.0.3:1"]
    job.run("capture", "--duration-ms", 1500, "--hosts", "alpha", *addresses, "--session-id", "direct", code=3)
    hosts = job.ask("hosts", "direct")
    assert [host["status"] for host in hosts["hosts"]] == ["complete", "failed", "complete"]
    assert "127.0.0.3:1 cannot be reached" in named(hosts, "127.0.0.3")["reason"]
    assert set(steps(hosts, "alpha")) & set(steps(hosts, "127.0.0.2"))


def test_tensorflows_trace_and_monitor(job, tmp_path):
    import tensorflow as tf

    tf.profiler.experimental.client.trace(f"grpc://{job.address}", str(tmp_path / "logs"), 1500)
    (saved,) = (tmp_path / "logs/plugins/profile").iterdir()
    assert sorted(path.name.split(".")[-3] for path in saved.glob("*.xplane.pb")) == ["alpha", "beta"]
    assert "psum" in next(saved.glob("*.fleetprof.txt")).read_text()
    assert xprof_reads(saved, tmp_path)
    before = job.ask("sessions")["sessions"]
    lines = tf.profiler.experimental.client.monitor(f"grpc://{job.address}", 1500, 2).splitlines()
    assert [line.split()[0] for line in lines if "step time" in line] == ["alpha", "beta"]
    assert job.ask("sessions")["sessions"] == before


def test_jaxs_collect_profile(job, tmp_path):
    port = job.address.rpartition(":")[2]
    subprocess.run(
        [JAX, "-m", "jax.collect_profile", port, "1500", f"--log_dir={tmp_path}/logs", "--no_perfetto_link"], check=True
    )
    run("merge", tmp_path / "logs", "--out", tmp_path / "merged")
    workers = [worker for host in ask("hosts", tmp_path / "merged")["hosts"] for worker in host["workers"]]
    assert len(workers) == 2 and all(worker["steps"] for worker in workers)


def test_tools_save_to_repo_and_max_events(job, call):
    tools = {"tools": ["no_such_tool", "top", "op"], "tool_options": {"op": {"save_to_repo": True}}}
    files = files_of(call("Profile", duration_ms=1000, session_id="tools", max_events=10, **tools))
    assert sorted(files) == ["alpha.xplane.pb", "beta.xplane.pb", "fleetprof.txt", "top.json"]
    assert json.loads((job.session("tools") / "op.json").read_text())["total_exec_micros"] > 0
    assert b"max_events cut" in files["fleetprof.txt"]
    assert len(files["alpha.xplane.pb"]) < (job.session("tools") / "alpha.xplane.pb").stat().st_size
    assert json.loads(files["top.json"]) == job.ask("top", "tools")


def test_each_option_reaches_the_frameworks_profiler(job, call):
    def trace(**options):
        reply = call("Profile", opts={"version": 1, "duration_ms": 700, **options}, emit_xspace=True)
        return base64.b64decode(reply.get("xspace", ""))

    plain, rich = trace(host_tracer_level=2), trace(host_tracer_level=2, enable_hlo_proto=True, python_tracer_level=1)
    assert [(b"psum" in it, b"Hlo Proto" in it, b"$time sleep" in it) for it in (plain, rich)] == [(1, 0, 0), (1, 1, 1)]
    assert b"psum" not in trace()


def test_continuous_profiling_and_snapshots(job, call):
    call("GetSnapshot", fails="NOT_FOUND")
    call("StartContinuousProfiling", duration_ms=1)
    call("StartContinuousProfiling", fails="ALREADY_EXISTS")
    time.sleep(1)
    assert base64.b64decode(call("GetSnapshot")["xspace"]).count(b"Task Environment") == 2
    call("GetSnapshot", fails="INVALID_ARGUMENT", snapshot_session_id="../out")
    time.sleep(1)
    assert "xspace" not in call("GetSnapshot", snapshot_session_id="kept")
    assert all(steps(job.ask("hosts", "kept"), host) for host in ("alpha", "beta"))
    call("StopContinuousProfiling")
    call("StopContinuousProfiling", fails="NOT_FOUND")
    assert job.ask("status")["sessions"] == []

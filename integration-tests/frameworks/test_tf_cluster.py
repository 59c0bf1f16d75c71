"""A real cluster of one parameter server and two workers, on three hosts whose clocks are 2 s apart."""

import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from conftest import ROOT, Cluster, named, wait_until

JOBS = Path(__file__).parent / "jobs"
TASKS = {"server": ("ps", 0, 2), "alpha": ("worker", 0, 0), "beta": ("worker", 1, 4)}


def clock_ahead_by(seconds, folder):
    library = folder / f"skew{seconds}.so"
    source = ROOT / "integration-tests/support/skewed_clock.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-DSECONDS={seconds}", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library)}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        tasks = []
        for host, (name, index, skew) in TASKS.items():
            clock = clock_ahead_by(skew, cluster.folder)
            cluster.agent(host, env=clock)
            script = [JOBS / "ps_cluster.py", name, index]
            tasks.append(cluster.python(host, *script, env=clock, stdout=subprocess.PIPE))
        assert [task.stdout.readline() for task in tasks[1:]] == [b"training\n"] * 2
        wait_until(lambda: sorted(worker["task"] for worker in cluster.workers()) == ["ps-0", "worker-0", "worker-1"])
        cluster.run("capture", "--delay-ms", 700, "--duration-ms", 1500, "--session-id", "first")
        yield cluster
        assert [task.poll() for task in tasks] == [None] * 3
    finally:
        cluster.close()


@pytest.fixture
def call(job, stubs):
    def call(rpc, **request):
        client = [sys.executable, JOBS / "grpc_client.py", stubs, job.address, rpc, json.dumps(request)]
        return json.loads(subprocess.check_output(client))

    return call


def node(answer, name):
    parts = name.split("/")
    for depth in range(len(parts)):
        answer = named(answer, "/".join(parts[: depth + 1]))
    return answer


def common_step(job, session_id):
    hosts = job.ask("hosts", session_id)
    return max(set.intersection(*(set(named(hosts, host)["workers"][0]["steps"][:-1]) for host in ("alpha", "beta"))))


def test_every_host_is_complete_with_its_rank_and_clock(job):
    hosts = job.ask("hosts", "first")
    for host, (name, index, skew) in TASKS.items():
        found = named(hosts, host)
        assert (found["status"], found["tasks"]) == ("complete", [f"{name}-{index}"])
        assert abs(found["clock_offset_ns"] - skew * 10**9) <= found["clock_error_ns"] < 10**7
        assert found["workers"][0]["rank"] == (None if name == "ps" else index)
    alpha, beta = (set(named(hosts, host)["workers"][0]["steps"]) for host in ("alpha", "beta"))
    assert len(alpha & beta) >= 5 and len(alpha & beta) >= min(len(alpha), len(beta)) - 2


def test_all_tracers_are_armed_within_50_ms(job):
    manifest = job.manifest("first")
    start = manifest["options"]["created_ns"] + 700 * 10**6
    for host in manifest["hosts"]:
        armed = {tracer["name"]: tracer["armed_ns"] for tracer in host["tracers"] if tracer["health"] == "active"}
        assert {"hook", "host"} <= set(armed)
        assert all(abs(instant - start) < 50 * 10**6 for instant in armed.values()), (host["name"], armed, start)
    # The data agrees, by this test's own knowledge of the clocks.
    first = duckdb.sql(f"select host, min(time_ns) from '{job.session('first')}/counters.parquet' group by host")
    offsets = {host: time_ns - TASKS[host][2] * 10**9 - start for host, time_ns in first.fetchall()}
    assert offsets.keys() == TASKS.keys() and all(abs(offset) < 50 * 10**6 for offset in offsets.values()), offsets
    events = f"read_parquet('{job.session('first')}/events/*/*.parquet', hive_partitioning = true)"
    own = f"""select host, min(start_ns) from {events} join '{job.session("first")}/lanes.parquet' using (lane)
              where task like 'worker-%' group by host"""
    began = {host: time_ns - TASKS[host][2] * 10**9 - start for host, time_ns in duckdb.sql(own).fetchall()}
    assert len(began) == 2 and all(-(10**7) < offset < 10**9 for offset in began.values()), began


def test_hosts_sum_to_the_whole_and_the_server_shows_what_ran_on_it(job):
    def scope(*args):
        return job.ask("scope", "first", "-step", common_step(job, "first"), *args)

    whole = scope()
    for flag, hosts in (("--host", ("alpha", "beta")), ("--on", TASKS)):
        shares = [scope(flag, host)["total_exec_micros"] for host in hosts]
        assert sum(shares) == whole["total_exec_micros"] and min(shares) > 0
    assert node(whole, "hidden/MatMul")["run_count"] == 2
    assert node(whole, "hidden/MatMul")["float_ops"] == 2 * (2 * 16 * 64 * 32)
    assert scope("-account_type_regexes", "_trainable_variables")["total_parameters"] == 64 * 32

    served = job.ask("op", "first", "--host", "server", "-step", common_step(job, "first"), "-max_depth", 99)
    assert named(served, "ApplyGradientDescent")["run_count"] == 2
    assert "MatMul" not in [row["name"] for row in served["children"]]
    assert "only serves" in served["caveats"][0]


def test_a_second_session_gets_the_whole_graph_again(job):
    job.run("capture", "--steps", 3, "--session-id", "second")
    hosts = job.ask("hosts", "second")
    assert [len(named(hosts, host)["workers"][0]["steps"]) for host in ("alpha", "beta")] == [3, 3]
    for host in ("alpha", "beta"):
        first, second = (job.ask("op", it, "--host", host, "-max_depth", 999) for it in ("first", "second"))
        assert named(second, "MatMul")["float_ops"] == named(first, "MatMul")["float_ops"] > 0
        assert len(named(second, "Const")["graph_nodes"]) == len(named(first, "Const")["graph_nodes"]) > 10
    frames = duckdb.sql(f"select text from '{job.session('second')}/frames.parquet' where file like '%ps_cluster.py'")
    assert any("tf.matmul" in text for (text,) in frames.fetchall())


def test_a_grpcio_client_gets_the_answers_of_the_command_line(job, call):
    sessions = {it["session_id"]: it["available_tools"] for it in call("EnumSessions")["sessions"]}
    assert {"hosts", "scope", "graph", "op", "code", "advise"} <= set(sessions["first"])
    for host in ("", *TASKS):
        for tool, form in (("op", "json"), ("scope", "proto")):
            request = {"session_id": "first", "tool_name": tool, "host_name": host}
            reply = call("GetSessionToolData", **request, parameters={"format": form, "max_depth": "4"})
            expected = job.run(tool, "first", "-max_depth", 4, "--format", form, *(["--host", host] if host else []))
            assert (reply["output_format"], base64.b64decode(reply["output"])) == (form, expected.stdout)
    for request, words in (({"host_name": "gamma"}, "alpha, beta, server"), ({"session_id": "../x"}, "not allowed")):
        reply = call("GetSessionToolData", **{"session_id": "first", "tool_name": "op", **request})
        assert words in reply["error_message"] and "output" not in reply


def test_the_aggregator_returns_files_and_touches_none(job, call, tmp_path):
    def graph(**parameters):
        return call("GetSessionToolData", session_id="first", tool_name="graph", parameters=parameters)

    reply = graph(step=str(common_step(job, "first")), max_depth="99", output=f"timeline:outfile={tmp_path}/t")
    starts = [event["ts"] for event in json.loads(base64.b64decode(reply["output"]))["traceEvents"] if "ts" in event]
    assert len(starts) > 20 and max(starts) - min(starts) < 10**6, "the three clocks are not aligned"
    assert not list(tmp_path.iterdir())
    assert "reads no checkpoint" in graph(checkpoint_path=str(tmp_path))["error_message"]


def test_new_session_stores_under_our_root_and_terminate_ends_it(job, call, tmp_path):
    request = {"session_id": "asked", "repository_root": str(tmp_path / "theirs"), "hosts": ["alpha:6009", "server"]}
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(call, "NewSession", **request, request={"duration_ms": 600_000})
        wait_until(lambda: any(named(it, "alpha")["events"] for it in job.ask("status")["sessions"]))
        assert call("Terminate", session_id="asked") == {}
        assert not reply.result().keys() & {"error_message", "empty_trace"}
    assert [host["status"] for host in job.ask("hosts", "asked")["hosts"]] == ["complete"] * 2
    assert not (tmp_path / "theirs").exists()
    assert call("NewSession", hosts=["server"], request={"duration_ms": 100})["empty_trace"]


def test_real_tfprof_shows_our_totals(job, oracle):
    with oracle.loaded_from(job.session("first") / "profile.pb"):
        theirs = oracle.ask("scope", [])
    ours = job.ask("scope", "first")
    totals = [key for key in ours if key.startswith("total_")]
    assert [ours[key] for key in totals] == [getattr(theirs, key) for key in totals]

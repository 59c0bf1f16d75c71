"""The Spark job on two executors agrees with `top`. It needs Java and is slow, so only `.ci/full` names this file."""

import json
import os
import shutil
import subprocess
import sys

import duckdb
from conftest import ROOT, SHARED, Cluster, ask, run
from tables import ODD_NAMES, merged_sessions, top


def job(tmp_path, *args):
    events = tmp_path / "events"
    events.mkdir(exist_ok=True)
    settings = {
        "spark.ui.enabled": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": events,
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
        "spark.sql.shuffle.partitions": 4,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.cores.max": 2,
    }
    options = "".join(f"--conf {key}={value} " for key, value in settings.items()) + "pyspark-shell"
    env = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    env.update(PYSPARK_SUBMIT_ARGS=options, PYSPARK_PYTHON=sys.executable)
    command = [sys.executable, "-m", "fleetprof.spark", *args]
    return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=900)


def test_two_executors_give_the_totals_of_top_and_every_step(tmp_path):
    sessions = merged_sessions(tmp_path / "sessions [1]")
    done = job(tmp_path, *sessions, sessions[0], "--out", "out", "--master", "local-cluster[2,1,1024]")
    assert (done.returncode, done.stdout.split()) == (0, ["out/ops", "out/steps"]), done.stderr

    (log,) = (tmp_path / "events").glob("[!.]*")
    events = map(json.loads, log.read_text().splitlines())
    executors = {event["Task Info"]["Executor ID"] for event in events if event["Event"] == "SparkListenerTaskEnd"}
    assert len(executors) == 2 and "driver" not in executors

    def rows(table, columns, session):
        query = f"SELECT {columns} FROM '{tmp_path}/out/{table}/*.parquet' WHERE session = ? GROUP BY ALL"
        return duckdb.execute(query, [session.name]).fetchall()

    for session in sessions:
        ops = rows("ops", 'host, name, "on", sum(count), sum(total_ns), sum(self_ns)', session)
        assert {row[:3]: row[3:] for row in ops} == top(session), session
        workers = [(host["name"], worker) for host in ask("hosts", session)["hosts"] for worker in host["workers"]]
        expected = {(host, it["name"], it["rank"], step) for host, it in workers for step in it["steps"]}
        assert set(rows("steps", "host, worker, rank, step", session)) == expected
    assert {host for (host,) in rows("ops", "host", sessions[-1])} == set(ODD_NAMES)
    # Every run of a RunMetadata is in a step.
    ((in_steps,),) = rows("steps", "sum(cpu_ns + device_ns)", sessions[1])
    assert in_steps == sum(self_ns for _, _, self_ns in top(sessions[1]).values())


def test_a_folder_that_is_no_whole_session_is_refused(tmp_path):
    (tmp_path / "half").mkdir()
    done = job(tmp_path, "half", "--out", "out", "--master", "local[1]")
    assert done.returncode == 1 and "Name whole session folders" in done.stderr, done.stderr
    assert not (tmp_path / "out").exists()


def test_format_1_is_told_how_to_upgrade_and_a_partial_host_is_told_with_its_loss(tmp_path):
    old = ROOT / "integration-tests/fixtures/format-1"
    done = job(tmp_path, old, "--out", "out", "--master", "local[1]")
    assert done.returncode == 1 and "fleetprof merge FOLDER --out NEW" in done.stderr, done.stderr

    (tmp_path / "in").mkdir()
    whole = (SHARED / "corpus/xspace/tf_healthy/node-a.xplane.pb").read_bytes()
    (tmp_path / "in/cut.xplane.pb").write_bytes(whole[:-10])
    run("merge", old, tmp_path / "in", "--out", tmp_path / "new", code=3)
    done = job(tmp_path, "new", "--out", "out", "--master", "local[1]")
    assert done.returncode == 0 and "cut.xplane.pb is cut short" in done.stderr, done.stderr
    ((self_ns,),) = duckdb.sql(f"SELECT sum(self_ns) FROM '{tmp_path}/out/ops/*.parquet'").fetchall()
    assert self_ns == sum(self_ns for _, _, self_ns in top(tmp_path / "new").values())


def test_shares_sum_to_the_whole_and_a_missing_one_is_told(cluster, tmp_path):
    other = Cluster(tmp_path / "other")
    cluster.processes.append(other.aggregator)
    other.processes = cluster.processes
    for host, home in (("node-a", cluster), ("node-b", other)):
        (tmp_path / f"in/{host}").mkdir(parents=True)
        shutil.copy(SHARED / f"corpus/xspace/tf_healthy/{host}.xplane.pb", tmp_path / f"in/{host}")
        home.agent(host, "--watch", tmp_path / f"in/{host}")
    captured = run("capture", "--aggregator", f"{cluster.address},{other.address}", "--session-id", "s")
    folders = captured.stdout.decode().splitlines()
    run("merge", *folders, "--out", tmp_path / "joined")
    script = """
import json, sys
from fleetprof.spark import tables
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.sql.shuffle.partitions", 1).getOrCreate()
both = tables(spark, sys.argv[1:])
sums = both.ops.groupBy("session").sum("self_ns").collect()
print(json.dumps([tables(spark, sys.argv[1:2]).caveats, both.caveats, sums]))
"""
    env = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1"}
    told = subprocess.check_output([sys.executable, "-c", script, *folders], env=env, cwd=tmp_path, timeout=900)
    total = sum(self_ns for _, _, self_ns in top(tmp_path / "joined").values())
    assert json.loads(told) == [["Only 1 of the 2 shares of session s are among the inputs."], [], [["s", total]]]

"""Slow and frozen ranks of real jobs are named with no one asking. `pytest -s` shows how long each took.

Starting a job takes longer than most of these tests, so those of one framework share it, and run in order.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import SHARED, ask, wait_until
from test_jobs import PYTHONS, SCRIPTS, Fleet, frameworks, free_port

JOBS = Path(__file__).parent / "jobs"
LIMIT_SECONDS = 15


class Job(Fleet):
    def __init__(self, folder, framework, ranks, *flags, settings=None):
        folder.mkdir(exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (settings or {}).items():
                patch.setenv(name, value)
            super().__init__(folder)
        self.framework, self.ranks, port = framework, [], free_port()
        for rank in range(ranks):
            own, env = ["--world-size", ranks, "--rank", rank, "--base-port", port], {}
            if framework == "torch":
                own, env = [], {"RANK": rank, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            self.switch(rank, "")
            self.agent(f"host{rank}")
            script = [JOBS / "with_faults.py", folder / f"switch{rank}", SHARED / "jobs" / SCRIPTS[framework]]
            command = [PYTHONS[framework], *script, "--seconds", 900, *own, *flags]
            with (folder / f"stderr{rank}").open("w") as stderr:
                env = {name: str(value) for name, value in env.items()}
                self.ranks.append(self.launch(f"host{rank}", *command, env=env, stderr=stderr))

    def switch(self, rank, fault):
        (self.folder / "next").write_text(fault)
        (self.folder / "next").replace(self.folder / f"switch{rank}")

    def await_steps(self, count=5):
        first = max((worker["last_step"] or 0 for worker in self.workers()), default=0)
        wait_until(lambda: sum((it["last_step"] or 0) >= first + count for it in self.workers()) == len(self.ranks))

    def alerts(self, *kinds):
        return [alert for alert in self.ask("status")["alerts"] if alert["kind"] in kinds]

    def await_blame(self, kind, what):
        """The alert, and the workers that it blames."""
        began = time.monotonic()
        while not (alerts := self.alerts(kind)):
            assert time.monotonic() - began < LIMIT_SECONDS, self.run("status").stdout.decode()
            time.sleep(0.25)
        print(f"\n{self.framework}, {what}, named in {time.monotonic() - began:.1f} s: {alerts[0]['summary']}")
        return alerts[0], [worker for worker in alerts[0]["workers"] if worker["blamed"]]

    def heal(self):
        for rank in range(len(self.ranks)):
            self.switch(rank, "")
        self.await_steps()
        wait_until(lambda: not self.alerts("hang", "stall", "straggler"), LIMIT_SECONDS)

    def close(self):
        for rank, process in enumerate(self.ranks):
            self.switch(rank, "")
            process.terminate()
        super().close()


@pytest.fixture(scope="module", params=frameworks("jax", "tensorflow"))
def shared_job(request, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("job"), request.param, 3, settings={"FLEETPROF_AUTO_CAPTURE": "true"})
    try:
        job.await_steps()
        yield job
    finally:
        job.close()


@pytest.fixture
def job(shared_job):
    yield shared_job
    if shared_job.workers():
        shared_job.heal()


def test_a_healthy_job_shows_its_steps_and_nobody_is_blamed(job):
    time.sleep(9)
    status = job.ask("status")
    assert [alert for alert in status["alerts"] + status["cleared_alerts"] if alert["kind"] != "slowdown"] == []
    for worker in job.workers():
        assert worker["step_ns"] > 80e6 and 0 <= worker["wait_ns"] < worker["step_ns"] - 70e6


def test_a_rank_that_turns_slow_is_named_and_captured_once(job):
    job.switch(1, "3")
    _, blamed = job.await_blame("straggler", "slow in mid-run")
    assert [(worker["host"], worker["rank"]) for worker in blamed] == [("host1", 1)]
    wait_until(lambda: "Slow: rank 1 on host1" in (job.folder / "stderr0").read_text(), 5)

    def diagnosed():
        status = job.ask("status")
        return [alert for alert in status["alerts"] + status["cleared_alerts"] if alert["verdict"]]

    wait_until(diagnosed, 30)
    (alert,) = diagnosed()
    job.heal()

    job.switch(2, "3")
    _, blamed = job.await_blame("straggler", "another slow in mid-run")
    assert [worker["rank"] for worker in blamed] == [2]
    time.sleep(1)
    assert [session["session_id"] for session in job.ask("sessions")["sessions"]] == [alert["session_id"]]
    diagnosis = ask("diagnose", job.session(alert["session_id"]))
    assert (alert["verdict"], alert["diagnosis"]) == (diagnosis["verdict"], diagnosis["summary"])


def test_a_stuck_rank_is_named_with_its_stack_and_a_capture_stores_the_hang(job):
    job.switch(2, "stuck")
    capture = [os.environ["FLEETPROF_BINARY"], "capture", "--aggregator", job.address]
    capture = job.start([*capture, "--steps", 50, "--session-id", "hung"], stdout=subprocess.DEVNULL)
    alert, (blamed,) = job.await_blame("hang", "stuck in Python")
    assert blamed["rank"] == 2 and blamed["last_step"] == job.workers()[2]["last_step"]
    assert any(SCRIPTS[job.framework] in frame for frame in blamed["stack"])
    assert [worker["reason"].startswith("waits") for worker in alert["workers"]] == [False, True, True]
    assert capture.wait(LIMIT_SECONDS) == 3
    assert [it["rank"] for it in job.manifest("hung")["hang"]["workers"] if it["blamed"]] == [2]
    # JAX's profiler starts without the training thread's help, and PyTorch's cannot.
    job.run("capture", "--duration-ms", 300, "--session-id", "late", code=0 if job.framework == "jax" else 3)
    assert [it["rank"] for it in job.manifest("late")["hang"]["workers"] if it["blamed"]] == [2]
    diagnosis = ask("diagnose", job.session("hung"))
    assert (diagnosis["verdict"], diagnosis["findings"][0]["ranks"]) == ("hang", [2])
    assert "pause" not in [finding["cause"] for finding in diagnosis["findings"] if finding["ranks"] == [2]]


def test_a_rank_that_holds_the_gil_is_named_and_monitor_says_so(job, stubs):
    job.switch(1, "gil")
    _, (blamed,) = job.await_blame("hang", "holding the GIL")
    assert blamed["rank"] == 1 and "does not answer" in blamed["reason"] and not blamed["stack"]
    client = [sys.executable, JOBS / "grpc_client.py", stubs, job.address, "Monitor", '{"monitoring_level": 2}']
    data = json.loads(subprocess.check_output(client))["data"]
    assert f"live: host1 {blamed['worker']}: step {blamed['last_step']}, " in data
    assert "Never arrived: rank 1 on host1" in data


def test_a_short_capture_waits_to_be_sure_of_a_hang_that_begins_in_it(job):
    job.run("capture", "--duration-ms", 2000, "--session-id", "short", "--detach")
    time.sleep(1.5)
    job.switch(0, "stuck")
    wait_until(lambda: not job.ask("status")["sessions"], LIMIT_SECONDS)
    assert [it["rank"] for it in job.manifest("short")["hang"]["workers"] if it["blamed"]] == [0]


def test_a_job_that_ends_is_no_hang(job):
    def stops():
        status = job.ask("status")
        return [it["id"] for it in status["alerts"] + status["cleared_alerts"] if it["kind"] in ("hang", "stall")]

    before = stops()
    job.switch(0, "finish")
    assert [rank.wait(60) for rank in job.ranks] == [0, 0, 0]
    time.sleep(9)
    assert stops() == before and job.ask("status")["alerts"] == []


@pytest.mark.parametrize("framework", frameworks("jax", "tensorflow"))
def test_a_slow_op_is_named_with_no_capture_and_then_a_stopped_rank_with_its_last_step(tmp_path, framework):
    # A job of its own, since TensorFlow's does not outlive the stop.
    job = Job(tmp_path, framework, 2, "--fault", "slow_op" if framework == "torch" else "slow-op", "--fault-rank", 1)
    try:
        job.await_steps(1)
        _, blamed = job.await_blame("straggler", "a slow op from the start")
        assert [worker["rank"] for worker in blamed] == [1]
        assert job.ask("sessions")["sessions"] == []

        os.kill(int(job.workers()[0]["name"].rpartition("pid")[2]), signal.SIGSTOP)
        alert, (blamed,) = job.await_blame("hang", "SIGSTOP")
        assert blamed["rank"] == 0 and "stopped by a signal" in blamed["reason"]
        assert abs(alert["workers"][1]["last_step"] - blamed["last_step"]) <= 1
    finally:
        job.close()


@pytest.mark.parametrize("framework", frameworks("jax", "tensorflow"))
@pytest.mark.slow
def test_three_ranks_that_never_rest_on_two_busy_cores_are_not_blamed(tmp_path, framework):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    job = Job(tmp_path, framework, 3, "--scale" if framework == "torch" else "--input-ms", 0)
    try:
        job.await_steps()
        job.start([sys.executable, "-c", "while True: pass"])
        time.sleep(12)
        status = job.ask("status")
        assert [alert for alert in status["alerts"] + status["cleared_alerts"] if alert["kind"] != "slowdown"] == []
        assert all(worker["wait_ns"] is not None for worker in job.workers())
    finally:
        job.close()
        os.sched_setaffinity(0, cores)


@pytest.mark.slow
def test_a_stopped_parameter_server_is_blamed_for_its_waiting_workers(cluster):
    tasks = []
    for host, task in {"server": ("ps", 0), "alpha": ("worker", 0), "beta": ("worker", 1)}.items():
        cluster.agent(host)
        tasks.append(cluster.python(host, JOBS / "ps_cluster.py", *task, stdout=subprocess.DEVNULL))
    wait_until(lambda: sum((worker["last_step"] or 0) > 10 for worker in cluster.workers()) == 2)
    tasks[0].send_signal(signal.SIGSTOP)
    wait_until(lambda: cluster.ask("status")["alerts"], LIMIT_SECONDS)
    (alert,) = cluster.ask("status")["alerts"]
    found = [(worker["host"], worker["blamed"], worker["reason"][:5]) for worker in alert["workers"]]
    assert found == [("server", True, "is st"), ("alpha", False, "waits"), ("beta", False, "waits")]

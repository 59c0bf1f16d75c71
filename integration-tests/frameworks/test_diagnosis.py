"""`diagnose` on live jobs with faults."""

import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import SHARED, ask, measures_time, run, wait_until
from test_jobs import PYTHONS, SCRIPTS, fleet  # noqa: F401

JOBS = Path(__file__).parent / "jobs"


@contextmanager
def starved(process):
    """Lets it run for a tenth of the time, as a host with too much else to do would."""
    done = threading.Event()

    def starve():
        while not done.is_set():
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.09)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.01)

    thread = threading.Thread(target=starve)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@measures_time
def test_a_slowed_parameter_server_is_blamed_and_a_sound_one_is_not(cluster):
    tasks = {}
    for job, index in [("ps", 0), ("ps", 1), ("worker", 0), ("worker", 1)]:
        cluster.agent(host := f"{job}{index}")
        tasks[host] = cluster.python(host, JOBS / "two_servers.py", job, index, stdout=subprocess.PIPE)
    assert [tasks[host].stdout.readline() for host in ("worker0", "worker1")] == [b"training\n"] * 2
    wait_until(lambda: len(cluster.workers()) == 4)

    sound = cluster.ask("capture", "--steps", 20)["diagnosis"]
    assert not any(host.startswith("ps") for finding in sound["findings"] for host in finding["hosts"]), sound
    with starved(tasks["ps1"]):
        slowed = cluster.ask("capture", "--steps", 20)["diagnosis"]
    assert slowed["findings"][0]["hosts"] == ["ps1"], slowed
    # The server is stopped either before its ops or while it sends, and the second looks just like a slow link.
    if slowed["verdict"] != "straggler":
        assert slowed["verdict"] == "network" and "short of CPU" in slowed["findings"][0]["evidence"][-1], slowed
    assert "ps-1" in slowed["summary"]
    assert not any(finding["cause"] == "input" and not finding["hosts"] for finding in slowed["findings"]), slowed
    assert slowed["findings"][0]["saving_ns_per_step"] > 0.5 * (slowed["step_ns"] - sound["step_ns"])


@pytest.mark.parametrize(
    "framework, flags, cause, op",
    [
        ("torch", "--fault slow_op --module mlp --delay-ms 150", "compute", "MlpOp"),
        ("tensorflow", "--fault slow-input --markers compute-only --fault-ms 150", "input", None),
        ("jax", "--fault slow-input --markers compute-only --fault-ms 150", "input", None),
    ],
)
@measures_time
def test_a_live_capture_names_and_prices_the_fault(fleet, framework, flags, cause, op):  # noqa: F811
    port = 21300 + 10 * list(PYTHONS).index(framework)
    for rank, host in enumerate("ab"):
        fleet.agent(host)
        place, env = ["--world-size", 2, "--rank", rank, "--base-port", port], {}
        if framework == "torch":
            place, env = (
                [],
                {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)},
            )
        job = [PYTHONS[framework], SHARED / "jobs" / SCRIPTS[framework], "--steps", 30, "--fault-rank", 1]
        fleet.launch(host, *job, *place, *flags.split(), env=env)
    answer = fleet.ask("capture", "--wait", "--steps", 10, "--start-step", 8)["diagnosis"]
    (finding,) = [finding for finding in answer["findings"] if finding["hosts"]]
    assert (answer["verdict"], finding["ranks"], finding["cause"], finding["op"]) == ("straggler", [1], cause, op)
    assert finding["saving_ns_per_step"] == pytest.approx(150e6, rel=0.15)


@measures_time
def test_the_heavy_stage_of_a_gloo_pipeline_is_found(tmp_path):
    torchrun = [PYTHONS["torch"], "-m", "torch.distributed.run", "--nproc-per-node", "3", "--master-port", "21399"]
    (tmp_path / "in").mkdir()
    subprocess.run([*torchrun, JOBS / "pipeline.py", tmp_path / "in", "1"], check=True)
    run("merge", tmp_path / "in", "--out", tmp_path / "out")
    answer = ask("diagnose", tmp_path / "out")
    first = next(finding for finding in answer["findings"] if finding["cause"] != "bubble")
    assert (answer["verdict"], first["cause"], first["ranks"]) == ("imbalance", "stage", [1]), answer
    # Four batches through stages of 10, 40 and 10 ms take 180 ms, and through three of 20 ms 120.
    assert first["saving_ns_per_step"] == pytest.approx(60e6, rel=0.25)

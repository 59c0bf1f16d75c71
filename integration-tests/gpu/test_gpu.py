"""Each job gets its answer, is as fast after two captures as before, and ends well. `.ci/gpu` runs this."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

BINARY = os.environ["FLEETPROF_BINARY"]
HAS_GPU = os.environ.get("DEVICE", "cuda") == "cuda"
WINDOW_SECONDS = 4
# Each job's bottleneck.
CAUSES = {
    "eager": None,
    "compiled": None,
    "graph": None,
    "nccl": None,
    "jitted": None,
    "input_bound": "input",
    "launch_bound": "launch",
    "sync_bound": "sync",
}


class Job:
    def __init__(self, name, folder):
        self.folder = folder
        listen = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--repository-root", folder / "sessions"]
        self.aggregator = subprocess.Popen([BINARY, "aggregator", *listen], stdout=subprocess.PIPE, text=True)
        self.address = self.aggregator.stdout.readline().split()[1].removeprefix("grpc=")
        command = [sys.executable, Path(__file__).with_name("job.py"), name, folder]
        env = {**os.environ, "FLEETPROF_STATE_DIR": str(folder / "agent")}
        env.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
        with (folder / "stderr").open("w") as stderr:
            run = [BINARY, "run", "--aggregator", self.address, "--", *command]
            self.process = subprocess.Popen(run, env=env, stderr=stderr)

    def ask(self, *args):
        command = [BINARY, *map(str, args), "--aggregator", self.address, "--format", "json"]
        return json.loads(subprocess.check_output(command, timeout=300))

    def step_ends(self):
        log = self.folder / "steps"
        return [float(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def warm_up(self):
        """Until the host is as far ahead of the device as it can get."""
        while len(self.step_ends()) < 20:
            assert self.process.poll() is None, (self.folder / "stderr").read_text()
            time.sleep(0.5)
        time.sleep(WINDOW_SECONDS)

    def step_ms(self):
        """By the job's own clock, over the next few seconds."""
        began = time.time()
        time.sleep(WINDOW_SECONDS)
        ends = [end for end in self.step_ends() if end > began]
        return (ends[-1] - ends[0]) / (len(ends) - 1) * 1e3

    def close(self):
        for process in (self.process, self.aggregator):
            process.terminate()
            process.wait()


@pytest.fixture(params=CAUSES)
def name(request):
    return request.param


@pytest.fixture
def job(name, tmp_path):
    job = Job(name, tmp_path)
    yield job
    job.close()


def check_device(job, session):
    (worker,) = job.ask("hosts", session)["hosts"][0]["workers"]
    assert worker["devices"][0]["uuid"].startswith("GPU-")
    assert job.ask("top", session, "--by", "op")["on"] == "device"
    assert all(step["device"] and step["peak_memory_bytes"] for step in job.ask("steps", session)["steps"])


def test_the_answer_is_right_and_the_job_is_left_as_it_was(job, name):
    job.warm_up()
    before_ms = job.step_ms()
    (worker,) = job.ask("status")["hosts"][0]["workers"]
    assert worker["step_ns"] / 1e6 == pytest.approx(before_ms, rel=0.15)

    job.ask("capture", "--duration-ms", 0, "--detach", "--session-id", "long")
    time.sleep(1)
    during_ms = job.step_ms()
    job.ask("stop", "long")
    diagnosis = job.ask("capture", "--steps", 8, "--session-id", "short")["diagnosis"]
    job.warm_up()
    after_ms = job.step_ms()
    print(f"\n{name}: a step takes {before_ms:.2f} ms before, {during_ms:.2f} during and {after_ms:.2f} after")
    print(diagnosis["summary"])

    (job.folder / "stop").touch()
    assert job.process.wait(30) == 0
    assert "training goes on" not in (job.folder / "stderr").read_text()
    causes = [finding["cause"] for finding in diagnosis["findings"]]
    assert causes[:1] == ([CAUSES[name]] if CAUSES[name] else []), diagnosis
    assert diagnosis["step_ns"] / 1e6 == pytest.approx(during_ms, rel=0.2)
    assert after_ms < 1.05 * before_ms
    if HAS_GPU:
        check_device(job, "short")

"""`fleetprof attach` on jobs that started with no trace of fleetprof. `.ci/stacks` runs this."""

import os
import subprocess

import pytest
from conftest import BINARY, ask, run, wait_until
from test_jobs import BARE, JOBS

PYTHON = os.environ["VENVS"] + "/python3.14/bin/python"
# Says when the job trains, and leaves the rest to it.
WHEN_TRAINING = """
import runpy, sys, time
sleep = time.sleep
def first_sleep(seconds):
    time.sleep = sleep
    print("training", flush=True)
time.sleep = first_sleep
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def ranks(cluster):
    command = [PYTHON, "-c", WHEN_TRAINING, JOBS / "launched.py", cluster.folder / "store", 10**6]
    ranks = [cluster.start(command, {**BARE, "RANK": rank}, stdout=subprocess.PIPE, text=True) for rank in "01"]
    assert all("training\n" in rank.stdout for rank in ranks)
    yield [rank.pid for rank in ranks]
    assert [rank.poll() for rank in ranks] == [None, None]


def test_a_running_job_is_diagnosed_twice_and_goes_on(ranks, tmp_path):
    for out in (tmp_path / "first", tmp_path / "second"):
        assert b"Verdict: straggler" in run("attach", *ranks, "--out", out).stdout
        finding = ask("diagnose", out)["findings"][0]
        assert (finding["ranks"], finding["cause"]) == ([1], "input")


def test_a_running_job_is_watched(ranks, cluster):
    cluster.start([BINARY, "attach", "--aggregator", cluster.address, *ranks], cluster.host_env("a"))
    wait_until(lambda: cluster.ask("status")["alerts"], 30)
    assert [worker["rank"] for worker in cluster.ask("status")["alerts"][0]["workers"]] == [1]
    assert b"attached to an agent already" in run("attach", ranks[0], code=1).stderr

"""Under real launchers, a job attaches with the installed package and one variable. `.ci/stacks` runs this."""

import os

import pytest
from conftest import wait_until
from test_jobs import BARE, JOBS, free_port

BIN = os.environ["VENVS"] + "/stacks/bin"
JOB = JOBS / "launched.py"
MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]


def attaching(cluster):
    path = f"{BIN}:{os.environ['PATH']}"
    return {**BARE, **cluster.host_env("node"), "FLEETPROF_ATTACH": cluster.address, "PATH": path}


def assert_rank_1_is_found(cluster):
    wait_until(lambda: len([worker for worker in cluster.workers() if worker["step_ns"]]) == 2, 120)
    assert sorted(worker["rank"] for worker in cluster.workers()) == [0, 1]
    finding = cluster.ask("capture", "--steps", 6)["diagnosis"]["findings"][0]
    assert (finding["ranks"], finding["cause"]) == ([1], "input")


@pytest.mark.parametrize("launcher", ["mpirun", "deepspeed", "ray"])
def test_every_rank_attaches_with_no_wrapper_and_no_agent(cluster, launcher):
    arguments = [JOB, cluster.folder / "store", 70]
    command = {
        "mpirun": ["mpirun", *MPI, "-n", 2, "-x", "FLEETPROF_ATTACH", "python", *arguments],
        "deepspeed": [f"{BIN}/deepspeed", "--num_accelerators", 2, "--master_port", free_port(), *arguments],
        "ray": [f"{BIN}/python", *arguments, "ray"],
    }[launcher]
    job = cluster.start(command, {**attaching(cluster), "RAY_USAGE_STATS_ENABLED": "0", "DS_ACCELERATOR": "cpu"})
    try:
        assert_rank_1_is_found(cluster)
        assert job.wait(60) == 0
    finally:
        job.terminate()
    wait_until(lambda: not (cluster.folder / "node").exists(), 10)

"""Workers know their rank and their job with no setting."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, wait_until
from test_jobs import PYTHONS, fleet, free_port  # noqa: F401

JOBS = Path(__file__).parent / "jobs"


def ranks_by_job(cluster):
    jobs = {}
    for worker in cluster.workers():
        jobs.setdefault(worker["job"], []).append(worker["rank"])
    return {job: sorted(ranks, key=str) for job, ranks in jobs.items()}


def test_two_plain_torchrun_jobs_in_one_allocation_are_told_apart(fleet):  # noqa: F811
    fleet.agent("a")
    for port in (21601, 21602):
        torchrun = [PYTHONS["torch"], "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", port]
        fleet.launch("a", *torchrun, ROOT / "examples/pytorch_job.py", 1500, env={"SLURM_JOB_ID": "77"})
    wait_until(lambda: len(fleet.workers()) == 4, 150)
    jobs = ranks_by_job(fleet)
    assert list(jobs.values()) == [[0, 1], [0, 1]]
    assert b"several jobs" in fleet.run("capture", "--steps", 2, code=1).stderr

    session = fleet.run("capture", "--steps", 2, "--job", min(jobs)).stdout.decode().strip()
    (host,) = fleet.ask("hosts", Path(session).name)["hosts"]
    assert sorted(worker["rank"] for worker in host["workers"]) == [0, 1]
    for process in fleet.processes[2:]:
        process.terminate()
        process.wait(60)


def start_pair(cluster, framework, addresses, **env):
    inherited = {"RANK": "5", "SLURM_PROCID": "5", "WORLD_SIZE": "8", **env}
    for rank, address in enumerate(addresses):
        cluster.agent(f"host{rank}")
        command = [PYTHONS[framework], JOBS / "late_group.py", framework, rank, address]
        cluster.start(command, {**inherited, **cluster.host_env(f"host{rank}")}, stdin=subprocess.PIPE)
    wait_until(lambda: [ranks for job, ranks in ranks_by_job(cluster).items() if ":" in job] == [[0, 1]])


@pytest.mark.parametrize("framework, scheme", [("torch", "tcp://"), ("jax", "")])
def test_a_late_group_beats_inherited_variables_and_two_spellings_give_one_job(cluster, framework, scheme):
    port = free_port()
    start_pair(cluster, framework, [f"{scheme}{host}:{port}" for host in ("127.0.0.1", "127.0.0.2")])
    (job,) = ranks_by_job(cluster)
    assert job.endswith(f":{port}")
    assert "1 of the job's 2 ranks" in json.dumps(
        cluster.ask("capture", "--steps", 3, "--job", job, "--hosts", "host0")
    )


def test_the_slurm_id_names_the_one_job_of_its_allocation(cluster):
    start_pair(cluster, "torch", [f"file://{cluster.folder}/store"] * 2, SLURM_JOB_ID="77")
    session = cluster.run("capture", "--steps", 2, "--job", 77).stdout.decode().strip()
    assert [host["workers"][0]["rank"] for host in cluster.ask("hosts", Path(session).name)["hosts"]] == [0, 1]


MASTER = {"MASTER_ADDR": "node1", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    "env, name",
    [
        ({}, ""),
        ({**MASTER, "TORCHELASTIC_RUN_ID": "none"}, "node1:29500"),
        ({**MASTER, "TORCHELASTIC_RUN_ID": "chosen"}, "chosen"),
        ({**MASTER, "TORCHELASTIC_RUN_ID": "77", "SLURM_JOB_ID": "77"}, "77/node1:29500"),
        ({"SLURM_JOB_ID": "77"}, "77"),
        ({**MASTER, "SLURM_JOB_ID": "77", "FLEETPROF_JOB": "mine"}, "mine"),
    ],
)
def test_a_name_from_the_environment(env, name):
    code = "from fleetprof._worker import identity; print(identity.of_process({})['job'])"
    shown = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONPATH": ROOT / "python", **env}, text=True)
    assert shown == f"{name}\n"

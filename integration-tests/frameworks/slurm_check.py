"""Jobs under real Slurm, with one node. `.ci/stacks` runs this, as root."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, ask, run, wait_until
from launchers_check import BIN, JOB, assert_rank_1_is_found, attaching
from test_deployments import head_address
from test_jobs import BARE

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def slurm(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options).strip()


@pytest.fixture(scope="module", autouse=True)
def daemons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(SETTINGS.format(host=socket.gethostname().split(".")[0], folder=folder))
    # Slurm resolves no name on a machine that has only 127.0.0.1.
    with head_address(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        started = [subprocess.Popen(command) for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"])]
        try:
            wait_until(lambda: subprocess.run(["sinfo", "-ho", "%T"], capture_output=True).stdout == b"idle\n", 30)
            yield
        finally:
            subprocess.run(["scancel", "--partition", "all"])
            for daemon in reversed(started):
                daemon.terminate()
                daemon.wait()


def test_tasks_attach_with_one_variable(cluster):
    command = ["srun", "-n", 2, "python", JOB, cluster.folder / "store", 70]
    job = cluster.start(command, attaching(cluster))
    assert_rank_1_is_found(cluster)
    assert job.wait(60) == 0 and not (cluster.folder / "node").exists()


def test_run_around_srun_gives_the_answer(tmp_path):
    command = ["srun", "-n", 2, f"{BIN}/python", JOB, tmp_path / "store", 30]
    run("run", "--out", tmp_path / "out", "--", *command, env={**os.environ, **BARE})
    assert ask("diagnose", tmp_path / "out")["findings"][0]["ranks"] == [1]


def test_the_script_prints_an_alert_once_survives_a_requeue_and_leaves_nothing(tmp_path):
    (tmp_path / "tmp").mkdir()
    path = f"{Path(BINARY).parent}:{BIN}:{os.environ['PATH']}"
    env = {**os.environ, **BARE, "PATH": path, "TMPDIR": str(tmp_path / "tmp")}
    script = [ROOT / "config/slurm/profile.sbatch", "python", JOB, tmp_path / "store", 130]
    job = slurm("sbatch", "--parsable", "-n", 2, "--output", "output", *script, cwd=tmp_path, env=env)
    wait_until((tmp_path / f"profiles-{job}/warm/manifest.json").exists)

    slurm("scontrol", "requeue", job)
    wait_until(lambda: slurm("squeue", "-hj", job, "-o", "%T") == "PENDING")
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_until(lambda: not slurm("squeue", "-h"), 300)
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", job)
    for folder in (f"profiles-{job}", f"profiles-{job}-restart1"):
        assert ask("diagnose", tmp_path / folder / "warm")["findings"][0]["ranks"] == [1]
    lines = (tmp_path / "output").read_text().splitlines()
    assert sum("Slow: rank 1" in line for line in lines) == 1, lines
    assert [name for name in os.listdir(tmp_path / "tmp") if "fleetprof" in name] == []
    assert not Path(f"/tmp/fleetprof-{os.getuid()}-{job}").exists()

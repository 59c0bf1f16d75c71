"""config/slurm/profile.sbatch on a real job. Slurm itself is a stand-in that starts one task on each of two nodes."""

import os
import subprocess
from pathlib import Path

from conftest import BINARY, ROOT, SHARED, ask
from test_deployments import HEAD, head_address
from test_jobs import BARE, PYTHONS

SRUN = """#!/bin/sh
for rank in 0 1; do
  SLURM_PROCID=$rank RANK=$rank SLURMD_NODENAME=node$rank FLEETPROF_STATE_DIR=$PWD/state$rank "$@" &
done
until fleetprof status >/dev/null 2>&1; do sleep 0.1; done
FLEETPROF_TLS_FROM_TOKEN=false fleetprof status 2>in-the-clear
wait
"""


def test_the_script_profiles_a_job_over_tls_and_ends_with_it(tmp_path):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    (tmp_path / "fleetprof").symlink_to(Path(BINARY).resolve())
    slurm = {"SLURMD_NODENAME": HEAD, "SLURM_JOB_ID": "77", "SLURM_JOB_NUM_NODES": "2"}
    torch = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "21450"}
    env = {**os.environ, **BARE, **slurm, **torch, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    job = [PYTHONS["torch"], SHARED / "jobs/torch_ddp.py", "--steps", "50", "--fault", "slow_loader"]
    with head_address():
        subprocess.run([ROOT / "config/slurm/profile.sbatch", *job], cwd=tmp_path, env=env, check=True, timeout=180)
    assert "cannot reach an aggregator" in (tmp_path / "in-the-clear").read_text()
    findings = ask("diagnose", tmp_path / "profiles-77/warm")["findings"]
    (finding,) = [finding for finding in findings if finding["hosts"]]
    assert (finding["hosts"], finding["ranks"], finding["cause"]) == (["node1"], [1], "input")

"""Jobs that attach with no wrapper: through the installed package and FLEETPROF_ATTACH. Launchers are stand-ins."""

import os
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, ask, run, wait_until
from test_deployments import head_address
from test_jobs import BARE, JOBS, PYTHONS

# Rank 1 runs on another node, which has a name and a temporary folder of its own.
SRUN = """#!/bin/sh
export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=21460
RANK=0 "$@" &
far='hostname far && mount -t tmpfs none "$TMPDIR" && "$@" && ls -A "$TMPDIR" >left'
RANK=1 unshare --uts --mount sh -c "$far" - "$@"
wait
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An environment with the package, the binary and PyTorch, laid out as pip does. `.ci/install` tries pip."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (borrowed,) = Path(PYTHONS["torch"]).parents[1].glob("lib/*/site-packages")
    (packages / "torch.pth").write_text(str(borrowed))
    (packages / "fleetprof").symlink_to(ROOT / "python/fleetprof")
    shutil.copy(ROOT / "python/wheel/purelib/fleetprof.pth", packages)
    (folder / "bin/fleetprof").symlink_to(Path(BINARY).resolve())
    return folder / "bin/python"


@pytest.mark.parametrize("value, is_hooked", [(None, False), ("", False), ("0", False), ("1", True)])
def test_the_package_does_nothing_without_its_variable(python, value, is_hooked):
    check = (
        "import sys; print(any('fleetprof' in type(it).__module__ for it in sys.meta_path), 'fleetprof' in sys.modules)"
    )
    printed = subprocess.check_output([python, "-c", check], env={} if value is None else {"FLEETPROF_ATTACH": value})
    assert printed.decode().split() == [str(is_hooked), str(bool(value))]


def test_a_job_brings_its_own_agent_and_leaves_nothing_behind(cluster, python):
    state = cluster.folder / "fleetprof-0/agent"
    env = {**BARE, "FLEETPROF_ATTACH": cluster.address, "FLEETPROF_STATE_DIR": str(state), "FLEETPROF_BINARY": ""}
    job = cluster.start([python, JOBS / "loops.py", "warm_up", 50], env, stderr=subprocess.PIPE)
    wait_until(cluster.workers)
    assert len(cluster.ask("capture", "--steps", 3)["diagnosis"]["steps"]) == 3
    assert job.wait(60) == 0 and b"fleetprof" not in job.stderr.read()
    assert not state.parent.exists()


def test_run_reaches_the_nodes_that_srun_starts(tmp_path, python):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    (tmp_path / "tmp").mkdir()
    command = [BINARY, "run", "--out", "out", "--", "./srun", python, ROOT / "examples/pytorch_job.py", "40"]
    with head_address() as head:
        on_head = ["unshare", "--uts", "sh", "-c", f'hostname {head} && exec "$@"', "-", *command]
        subprocess.run(on_head, cwd=tmp_path, env={**os.environ, **BARE, "TMPDIR": str(tmp_path / "tmp")}, check=True)
    finding = ask("diagnose", tmp_path / "out")["findings"][0]
    assert (finding["hosts"], finding["ranks"], finding["cause"]) == (["far"], [1], "input")
    left = (tmp_path / "left").read_text().split() + os.listdir(tmp_path / "tmp")
    assert [name for name in left if "fleetprof" in name] == []


def test_a_hook_with_no_agent_says_why_once(tmp_path):
    job = "import fleetprof, time; fleetprof.attach('absent'); time.sleep(0.6)"
    printed = subprocess.run([sys.executable, "-c", job], cwd=tmp_path, capture_output=True, text=True).stderr
    assert printed.count("fleetprof:") == 1 and f"no agent listens in {tmp_path}/absent" in printed


def test_attach_says_why_it_cannot(cluster):
    old, other = cluster.python("a", "-c", "import time; time.sleep(60)"), cluster.start(["sleep", 60])
    time.sleep(0.1)
    for pid, cause in [(old.pid, "needs 3.14 or later"), (other.pid, "not Python"), (2**22 + 1, "no such process")]:
        said = run("attach", pid, code=1).stderr.decode()
        assert cause in said and "fleetprof run" in said
    assert [old.poll(), other.poll()] == [None, None]

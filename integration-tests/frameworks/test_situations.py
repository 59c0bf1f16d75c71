"""Each job of torch_situations.py ends under `fleetprof run` as it does alone, which is with status 0."""

import ast
import os

import pytest
from conftest import SHARED, ask, named, run, wait_until
from test_jobs import BARE, PYTHONS, fleet, free_port  # noqa: F401

SCRIPT = SHARED / "jobs/torch_situations.py"
# Each job's ranks, and enough steps to reach what it is about and to be traced.
JOBS = {
    "sharded_pipeline": (2, 6),
    "slow_stage": (3, 5),
    "slow_in_mesh": (4, 5),
    "late_pause": (2, 6),
    "background_save": (2, 6),
    "long_save": (2, 7),
    "prefetched_input": (2, 48),
    "recompile": (2, 7),
    "optimizer_per_group": (2, 4),
    "deferred_wait": (3, 5),
    "slow_steps": (2, 3),
}


def torchrun(ranks):
    return [PYTHONS["torch"], "-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-port", free_port()]


def run_job(folder, *command, **env):
    done = run("run", "--out", folder / "out", "--", *command, env={**os.environ, **BARE, "TMPDIR": str(folder), **env})
    assert b"training goes on" not in done.stderr, done.stderr.decode()
    (host,) = ask("hosts", folder / "out")["hosts"]
    assert "The hook" not in (host["reason"] or ""), host["reason"]
    assert all(worker["steps"] for worker in host["workers"])
    return sorted(worker["rank"] for worker in host["workers"])


def test_every_job_is_listed():
    functions = [node for node in ast.parse(SCRIPT.read_text()).body if isinstance(node, ast.FunctionDef)]
    assert {function.name for function in functions if not function.args.args} == set(JOBS)


@pytest.mark.parametrize("name", JOBS)
def test_the_job_ends_well_and_every_rank_is_traced(tmp_path, name):
    ranks, steps = JOBS[name]
    assert run_job(tmp_path, *torchrun(ranks), SCRIPT, name, STEPS=str(steps)) == list(range(ranks))


def test_spawned_ranks_are_not_the_one_they_inherit(tmp_path):
    assert run_job(tmp_path, PYTHONS["torch"], SCRIPT, "spawned", SLURM_PROCID="0") == [0, 1]
    answer = ask("diagnose", tmp_path / "out")
    finding = answer["findings"][0]
    assert (answer["verdict"], finding["ranks"], finding["cause"]) == ("straggler", [1], "input"), answer


def test_a_capture_counted_in_steps_outlasts_a_minute(fleet):  # noqa: F811
    fleet.agent("a")
    fleet.launch("a", *torchrun(2), SCRIPT, "slow_steps", env={"STEPS": "14"})
    wait_until(lambda: len(fleet.workers()) == 2)
    host = named(ask("hosts", fleet.run("capture", "--steps", 8).stdout.decode().strip()), "a")
    assert host["status"] == "complete", host["reason"]
    assert [len(worker["steps"]) for worker in host["workers"]] == [8, 8]

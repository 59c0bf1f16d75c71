"""Each job of torch_situations.py ends under `fleetprof run` as it does alone, which is with status 0.

Those with a right answer get it from the same run.
"""

import ast
import os

import pytest
from conftest import SHARED, ask, measures_time, named, run, wait_until
from test_jobs import BARE, PYTHONS, bare_puppet, fleet, steps_of, torchrun  # noqa: F401

SCRIPT = SHARED / "jobs/torch_situations.py"
# Each job's ranks, and enough steps to reach what it is about and to be traced.
JOBS = {
    "sharded_pipeline": (2, 6),
    "slow_stage": (3, 10),
    "slow_in_mesh": (4, 10),
    "late_pause": (2, 6),
    "background_save": (2, 6),
    "long_save": (2, 8),
    "prefetched_input": (2, 48),
    "recompile": (2, 8),
    "optimizer_per_group": (2, 8),
    "deferred_wait": (3, 5),
    "slow_steps": (2, 3),
}
SLOW = {"slow_steps", "prefetched_input", "long_save", "late_pause", "background_save", "deferred_wait", "slow_stage"}


def run_job(folder, *command, **env):
    done = run("run", "--out", folder / "out", "--", *command, env={**os.environ, **BARE, "TMPDIR": str(folder), **env})
    assert b"training goes on" not in done.stderr and b"(hang" not in done.stderr, done.stderr.decode()
    (host,) = ask("hosts", folder / "out")["hosts"]
    assert "The hook" not in (host["reason"] or ""), host["reason"]
    assert all(worker["steps"] for worker in host["workers"])
    return sorted(worker["rank"] for worker in host["workers"])


def check_slow_stage(session):
    finding = ask("diagnose", session)["findings"][0]
    assert finding["ranks"] == [1], finding
    assert 110e6 < finding["saving_ns_per_step"] < 210e6, finding


def check_slow_in_mesh(session):
    finding = ask("diagnose", session)["findings"][0]
    sleep = SCRIPT.read_text().splitlines().index("        time.sleep(self.seconds)") + 1
    assert (finding["ranks"], finding["module"], finding["source"]) == ([3], "1", f"{SCRIPT}:{sleep}"), finding


def check_recompile(session):
    answer = ask("diagnose", session)
    finding = answer["findings"][0]
    assert (answer["verdict"], finding["cause"], finding["hosts"]) == ("bottleneck", "compile", []), answer


def check_long_save(session):
    answer = ask("diagnose", session)
    finding = answer["findings"][0]
    assert (answer["verdict"], finding["cause"], finding["ranks"]) == ("bottleneck", "checkpoint", [0]), answer
    (host,) = ask("hosts", session)["hosts"]
    assert all(6 in worker["steps"] for worker in host["workers"]), "the capture ended at the save"


def check_prefetched_input(session):
    answer = ask("diagnose", session)
    assert (answer["verdict"], answer["findings"][0]["cause"]) == ("bottleneck", "input"), answer
    assert answer["step_ns"] == pytest.approx(250e6, rel=0.3)


def check_optimizer_per_group(session):
    assert ask("diagnose", session)["step_ns"] == pytest.approx(210e6, rel=0.1)


CHECKS = {
    "prefetched_input": check_prefetched_input,
    "optimizer_per_group": check_optimizer_per_group,
    "slow_stage": check_slow_stage,
    "slow_in_mesh": check_slow_in_mesh,
    "recompile": check_recompile,
    "long_save": check_long_save,
}


def test_every_job_is_listed():
    functions = [node for node in ast.parse(SCRIPT.read_text()).body if isinstance(node, ast.FunctionDef)]
    assert {function.name for function in functions if not function.args.args} == set(JOBS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in JOBS]
)
def test_the_job_ends_well_and_every_rank_is_traced(tmp_path, name):
    ranks, steps = JOBS[name]
    assert run_job(tmp_path, *torchrun(ranks), SCRIPT, name, STEPS=str(steps)) == list(range(ranks))
    if name in CHECKS:
        CHECKS[name](tmp_path / "out")


@pytest.mark.parametrize("bare_puppet", ["jax"], indirect=True)
def test_a_jax_job_that_meets_a_new_shape_in_every_step_is_bound_by_compiling(bare_puppet):  # noqa: F811
    puppet = bare_puppet
    puppet.do("sizes = itertools.count(8); work = lambda: product(jax.numpy.eye(next(sizes))).block_until_ready()")
    assert len(steps_of(puppet.capture("--steps", 4))) == 4
    answer = puppet.ask("diagnose", puppet.id)
    assert (answer["verdict"], answer["findings"][0]["cause"]) == ("bottleneck", "compile"), answer


@measures_time
def test_spawned_ranks_are_not_the_one_they_inherit(tmp_path):
    assert run_job(tmp_path, PYTHONS["torch"], SCRIPT, "spawned", SLURM_PROCID="0") == [0, 1]
    answer = ask("diagnose", tmp_path / "out")
    finding = answer["findings"][0]
    assert (answer["verdict"], finding["ranks"], finding["cause"]) == ("straggler", [1], "input"), answer


@pytest.mark.slow
def test_a_capture_counted_in_steps_outlasts_a_minute(fleet):  # noqa: F811
    fleet.agent("a")
    fleet.launch("a", *torchrun(2), SCRIPT, "slow_steps", env={"STEPS": "14"})
    wait_until(lambda: len(fleet.workers()) == 2)
    host = named(ask("hosts", fleet.run("capture", "--steps", 8).stdout.decode().strip()), "a")
    assert host["status"] == "complete", host["reason"]
    assert [len(worker["steps"]) for worker in host["workers"]] == [8, 8]

"""`fleetprof run` with no aggregator answers for the whole run."""

import os
import re

import pytest
from conftest import SHARED, ask, measures_time, run
from test_jobs import BARE, JOBS, PYTHONS, torchrun


def run_job(folder, *command, flags=()):
    """What it printed, and its worker's steps."""
    done = run("run", "--out", folder / "out", *flags, "--", *command, env={**os.environ, **BARE})
    printed = (done.stdout + done.stderr).decode()
    assert "training goes on" not in printed, printed
    return printed, ask("steps", folder / "out")["steps"]


def run_loop(folder, name, steps, *flags):
    return run_job(folder, PYTHONS["torch"], JOBS / "loops.py", name, steps, flags=flags)


def mean_ms(steps):
    return sum(step["duration_ns"] for step in steps) / len(steps) / 1e6


@measures_time
def test_a_long_warm_up_is_traced_again(tmp_path):
    printed, steps = run_loop(tmp_path, "warm_up", 130)
    assert steps[0]["step"] > 12 and mean_ms(steps) < 75, printed
    assert "so it is traced again" in printed and "not typical:" not in printed
    whole = re.search(r"The whole run: (\d+) steps after the warm-up took ([\d.]+) ms", printed)
    assert int(whole[1]) == pytest.approx(128, abs=2) and 55 < float(whole[2]) < 75


def test_steps_that_are_asked_for_are_traced_and_said_to_be_untypical(tmp_path):
    printed, steps = run_loop(tmp_path, "warm_up", 60, "--start-step", 4, "--steps", 3)
    assert [step["step"] for step in steps] == [4, 5, 6]
    assert "which is not typical" in printed


def test_the_jobs_own_profiler_is_waited_for(tmp_path):
    printed, steps = run_loop(tmp_path, "own_profiler", 100)
    assert len(steps) == 8 and steps[0]["step"] >= 15, printed
    assert "own profiler" not in printed


@measures_time
def test_the_profiler_stops_at_the_time_limit(tmp_path):
    printed, steps = run_loop(tmp_path, "long_step", 9, "--start-step", 2, "--max-trace-ms", 500)
    assert "tracing has reached its limit" in printed
    assert [step["step"] for step in steps] == [2, 3, 4, 5]


def test_the_last_word_on_a_job_that_went_on_is_not_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETPROF_HANG_AFTER_S", "2")
    printed, steps = run_job(tmp_path, *torchrun(2), JOBS / "loops.py", "one_rank_pauses", 70)
    assert "Never arrived: rank 1" in printed and "The job has gone on" in printed, printed
    assert ask("diagnose", tmp_path / "out")["verdict"] != "hang" and steps
    assert re.findall(r"Verdict: (\w+)", printed)[-1] != "hang"


@measures_time
def test_a_jax_loop_that_runs_ahead_of_its_work_gets_its_true_step_and_its_ops(tmp_path):
    printed, steps = run_job(tmp_path, PYTHONS["jax"], SHARED / "jobs/jax_async.py")
    true_ms = float(re.search(r"([\d.]+) ms a step\n", printed)[1])
    # The markers alone give a fifth of the step. Only some steps are traced, and the CPU's speed varies.
    assert 0.5 * true_ms < mean_ms(steps) < 2.5 * true_ms, printed
    assert all(step["compute_ns"] > 0.7 * step["duration_ns"] for step in steps), printed
    assert ask("top", tmp_path / "out")["ops"][0]["count"] >= len(steps)

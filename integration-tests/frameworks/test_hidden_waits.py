"""The watch on jobs whose hosts do not wait in their collectives, as under NCCL, and on pauses that are no fault."""

import os
import subprocess
import time

import pytest
from conftest import measures_time, wait_until
from test_jobs import JOBS, Fleet, torchrun
from test_situations import SCRIPT

LIMIT_SECONDS = 15
# There, gloo counts its collectives but has no flight recorder to name them.
COLLECTIVE = "collective" if os.environ.get("TORCH_VENV") == "torch-2.4" else "all_reduce"
DEFERRED_WAIT = [JOBS / "with_fully_shard.py", SCRIPT, "deferred_wait"]


class Watched(Fleet):
    def __init__(self, folder, ranks, *job, env=None, settings=None):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (settings or {}).items():
                patch.setenv(name, value)
            super().__init__(folder)
        self.agent("a")
        self.log = folder / "stderr"
        with self.log.open("w") as stderr:
            env = {"STEPS": "100000", **(env or {})}
            self.job = self.launch("a", *torchrun(ranks), *job, env=env, stdout=subprocess.DEVNULL, stderr=stderr)
        self.ranks = ranks

    def __enter__(self):
        try:
            wait_until(lambda: len(self.workers()) == self.ranks or self.job.poll() is not None)
            assert self.job.poll() is None, self.log.read_text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.job.terminate()
        self.job.wait(60)
        self.close()

    def alerts(self, *kinds):
        """Open or cleared."""
        status = self.ask("status")
        return [alert for alert in status["cleared_alerts"] + status["alerts"] if alert["kind"] in kinds]

    def await_step(self, number, seconds=90):
        wait_until(lambda: all((worker["last_step"] or 0) >= number for worker in self.workers()), seconds)


def blamed(alert):
    return [worker["rank"] for worker in alert["workers"] if worker["blamed"]]


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_a_rank_that_never_arrived_is_named_with_the_collective_and_its_own_line(tmp_path, ranks):
    with Watched(tmp_path, ranks, *DEFERRED_WAIT, env={"STUCK": "1"}) as job:
        job.await_step(12)
        wait_until(lambda: job.alerts("hang"), LIMIT_SECONDS)
        (alert,) = job.alerts("hang")
        assert blamed(alert) == [1], alert
        assert f"has not called {COLLECTIVE} number 13 of group default_pg" in alert["summary"]
        sleeps = next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if 'STUCK")' in line)
        assert alert["workers"][0]["stack"][-1] == f"{SCRIPT}:{sleeps} in deferred_wait"
        assert [worker["reason"][:20] for worker in alert["workers"][1:]] == [f"waits for {COLLECTIVE}"] * (ranks - 1)


@measures_time
def test_a_rank_that_enqueues_last_is_named_although_no_wait_is_seen(tmp_path):
    with Watched(tmp_path, 3, *DEFERRED_WAIT) as job:
        wait_until(lambda: job.alerts("straggler"), LIMIT_SECONDS)
        assert [blamed(alert) for alert in job.alerts("straggler")] == [[1]]
        waits_ms = {worker["rank"]: worker["wait_ns"] / 1e6 for worker in job.workers()}
        assert waits_ms == pytest.approx({0: 400, 1: 0, 2: 400}, abs=50)


@pytest.mark.slow
def test_a_heavy_stage_is_no_straggler(tmp_path):
    with Watched(tmp_path, 3, SCRIPT, "slow_stage") as job:
        job.await_step(2)
        time.sleep(10)
        assert job.alerts("straggler", "hang") == []


def test_an_evaluation_and_another_librarys_save_are_stalls(tmp_path):
    env, settings = {"CHORE_SECONDS": "6", "CHORE_PERIOD": "30"}, {"FLEETPROF_HANG_AFTER_S": "3"}
    with Watched(tmp_path, 2, JOBS / "loops.py", "chores", env=env, settings=settings) as job:
        job.await_step(25)
        evaluation, save = (alert["summary"] for alert in job.alerts("stall"))
        assert "as in an evaluation" in evaluation and "saves a checkpoint" in save
        assert "(hang" not in job.log.read_text() and job.alerts("straggler") == []


@pytest.mark.slow
def test_a_healthy_job_with_checkpoints_and_evaluations_raises_no_straggler_or_hang_in_ten_minutes(tmp_path):
    with Watched(tmp_path, 3, JOBS / "loops.py", "chores", env={"CHORE_SECONDS": "14", "CHORE_PERIOD": "600"}) as job:
        time.sleep(600)
        assert job.job.poll() is None and len(job.alerts("stall")) >= 10
        printed = job.log.read_text()
        assert "(hang" not in printed and "(straggler" not in printed, printed

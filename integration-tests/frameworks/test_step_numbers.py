"""Real PyTorch jobs whose ranks fall out of step in time, but not in their counts."""

import pytest
from conftest import SHARED, ask, run
from test_jobs import PYTHONS


@pytest.mark.parametrize(
    "job, port, cause, slow_steps",
    [("late_pause", 21480, "pause", [4, 8]), ("background_save", 21481, "input", None)],
)
def test_ranks_keep_their_step_numbers_and_the_slow_one_is_named(tmp_path, job, port, cause, slow_steps):
    torchrun = [PYTHONS["torch"], "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", port]
    run("run", "--out", tmp_path / "out", "--", *torchrun, SHARED / "jobs/torch_situations.py", job)

    (host,) = ask("hosts", tmp_path / "out")["hosts"]
    assert [worker["steps"] for worker in host["workers"]] == [list(range(2, 10))] * 2
    assert all(step["duration_ns"] > 0 for step in ask("steps", tmp_path / "out")["steps"])

    answer = ask("diagnose", tmp_path / "out")
    finding = answer["findings"][0]
    assert (answer["verdict"], finding["ranks"], finding["cause"]) == ("straggler", [1], cause), answer
    assert slow_steps in (None, finding["steps"]), answer
    assert not any("counted their steps differently" in caveat for caveat in answer["caveats"])

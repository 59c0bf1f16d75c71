"""Unedited jobs of the common training libraries get the right answer. `.ci/stacks` runs this."""

import os

import pytest
from conftest import ask, run
from test_jobs import BARE, JOBS, free_port

PYTHON = os.environ["VENVS"] + "/stacks/bin/python"


@pytest.mark.parametrize("library, ranks", [("trainer", 2), ("lightning", 2), ("accelerate", 2), ("keras", 1)])
def test_a_slow_loader_is_found_in_the_librarys_own_steps(tmp_path, library, ranks):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-port", free_port()]
    command = [PYTHON, *(launcher if ranks > 1 else []), JOBS / "libraries.py", library]
    done = run("run", "--out", tmp_path / "out", "--", *command, env={**os.environ, **BARE})
    assert b"training goes on" not in done.stderr and b"(hang" not in done.stderr, done.stderr.decode()
    answer = ask("diagnose", tmp_path / "out")
    finding = answer["findings"][0]
    expected = ("straggler", "input", [1]) if ranks > 1 else ("bottleneck", "input", [])
    assert (answer["verdict"], finding["cause"], finding["ranks"]) == expected, answer
    assert 120e6 < answer["step_ns"] < 200e6 and len(answer["steps"]) >= 7, answer
    assert finding["saving_ns_per_step"] == pytest.approx(100e6 if ranks > 1 else 120e6, rel=0.2)

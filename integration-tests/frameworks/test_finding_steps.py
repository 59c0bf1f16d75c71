"""Steps of loops that do not call one optimizer once a step, and mark nothing."""

import itertools
import json
import sys

import pytest
from conftest import ROOT, ask, measures_time, named, wait_until
from test_jobs import JOBS, PYTHONS, fleet, in_a_row, steps_of  # noqa: F401

sys.path.insert(0, str(ROOT / "python"))
from fleetprof._steps.repeats import Function, Repeats
from fleetprof._torch.optimizer_cycle import OptimizerCycle


class Optimizer:
    pass


@pytest.mark.parametrize(
    "one_round",
    [
        ".a",
        ".aaaa",
        "....a",
        ".ab",
        ".a.b",
        ".a.a.a.a.a.b",
        ".b.a.a.a.a.a",
        ".aa.aa.aa.bbb",
    ],
)
def test_one_round_of_the_optimizers_is_one_step(one_round):
    """A dot is a forward pass, and a letter is a call of that optimizer."""
    cycle, optimizers, passes = OptimizerCycle(lambda: None), {"a": Optimizer(), "b": Optimizer()}, 0
    ends = []
    for _ in range(12):
        ends.append([])
        for place, event in enumerate(one_round):
            passes += event == "."
            if event != "." and cycle.ends_step(optimizers[event], passes):
                ends[-1].append(place)
    assert len(ends[3]) == 1 and ends[3:] == [ends[3]] * 9


def test_an_optimizer_that_takes_over_from_another_gives_the_steps():
    cycle, first, second, passes = OptimizerCycle(lambda: None), Optimizer(), Optimizer(), itertools.count(1)
    assert all(cycle.ends_step(first, next(passes)) for _ in range(30))
    assert sum(cycle.ends_step(second, next(passes)) for _ in range(30)) == 29


def test_the_heaviest_function_that_repeats_leads_and_an_evaluation_does_not_take_over():
    leaders, weights = [], {"init": 9, "augment": 1, "train": 6, "evaluate": 2}
    repeats = Repeats(leaders.append)

    def call(name):
        return repeats.is_step(name, lambda: Function(name, weights[name]))

    call("init")
    assert [(call("augment"), call("train")) for _ in range(50)][2:] == [(False, True)] * 48
    assert not any(call("evaluate") for _ in range(40))
    assert call("train") and leaders == ["augment", "train"]


@pytest.mark.parametrize(
    "framework, job, step_ms, function",
    [
        ("torch", ["loops.py", "gan"], 140, None),
        ("torch", ["loops.py", "inference"], 80, "Net"),
        ("jax", ["unmarked.py", "jax"], 60, "train_step"),
        ("tensorflow", ["unmarked.py", "tensorflow"], 60, "train_step"),
    ],
)
@measures_time
def test_status_and_a_capture_have_the_loops_own_step(fleet, framework, job, step_ms, function):  # noqa: F811
    fleet.agent("a")
    fleet.launch("a", PYTHONS[framework], JOBS / job[0], *job[1:])
    # `status` gives the mean of 3 s, which must not hold the first calls, before the loop's round is known.
    wait_until(lambda: any((worker["last_step"] or 0) > 45 for worker in fleet.workers()))
    (worker,) = fleet.workers()
    assert 0.8 * step_ms < worker["step_ns"] / 1e6 < 1.4 * step_ms

    session = fleet.run("capture", "--steps", 4).stdout.decode().strip()
    hosts = ask("hosts", session)
    assert in_a_row(steps_of(named(hosts, "a")), 4)
    assert function is None or f"each call of {function} counts as one" in json.dumps(hosts)
    # The first lacks the time before its first op.
    for step in ask("steps", session)["steps"][1:]:
        assert 0.8 * step_ms < step["duration_ns"] / 1e6 < 1.9 * step_ms
        assert 50e6 < step["peak_memory_bytes"] < 8e9
    if framework != "torch":
        assert ask("diagnose", session)["findings"][0]["cause"] == "input"

"""What differs between versions of PyTorch. TORCH_VENV names the version, and `.ci/run` tries an old one too."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from conftest import HOOKED, named, wait_until
from test_jobs import PYTHONS, BarePuppet, bare_puppet, steps_of  # noqa: F401

JOBS = Path(__file__).parent / "jobs"


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    puppet = BarePuppet(tmp_path_factory.mktemp("torch"), "torch")
    yield puppet
    puppet.close()


def products(puppet):
    return sum(op["count"] for op in puppet.ask("top", puppet.id)["ops"] if op["name"] == "aten::addmm")


# At level 3 only the training thread can stop the profiler, whatever the version.
@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize("then", ["until(is_done, evaluate)", "until(is_done, lambda: time.sleep(0.5))", "pass"])
def test_steps_that_cease_are_kept_and_the_profiler_stops(puppet, level, then):
    puppet.begin("--duration-ms", 0, "--host-tracer-level", level)
    puppet.do("until(is_tracing, step); step(3)")
    puppet.tell(then)
    assert len(steps_of(puppet.end())) == 3
    assert puppet.job.stdout.readline() == "ok\n"
    assert products(puppet) == 3
    puppet.do("assert not is_tracing() and not torch.autograd._profiler_enabled()")


def test_a_profiler_that_nobody_stops_ends_once_steps_have_ceased(puppet):
    puppet.do("recording = sys.modules['fleetprof._capture.recording']; recording._CEASED_SECONDS = 1; step(2)")
    puppet.begin("--steps", 100)
    puppet.do("until(is_tracing, step); step(3); until(is_done, evaluate); recording._CEASED_SECONDS = 120")
    assert len(steps_of(puppet.end())) == 3
    assert "No step began for" in json.dumps(puppet.ask("hosts", puppet.id))


def test_a_thread_that_is_stuck_gives_its_steps_and_stops_the_profiler_when_it_returns(puppet):
    puppet.begin("--duration-ms", 0, "--host-tracer-level", 3)
    puppet.do("until(is_tracing, step); step(3); result = torch.futures.Future()")
    puppet.tell("threading.Thread(target=lambda: (until(is_done), result.set_result(1))).start(); result.wait()")
    host = puppet.end()
    assert puppet.job.stdout.readline() == "ok\n"
    assert host["status"] == "partial" and "it did not answer" in host["reason"]
    assert len(host["workers"][0]["steps"]) == 3
    puppet.do("until(lambda: not is_tracing(), evaluate)")
    assert len(steps_of(puppet.capture("--steps", 2))) == 2


def test_steps_that_cease_on_another_thread_are_kept(bare_puppet):  # noqa: F811
    puppet = bare_puppet
    puppet.do("trained = threading.Event()")
    puppet.begin("--duration-ms", 0, "--host-tracer-level", 3)
    puppet.do("train = lambda: (until(is_tracing, step), step(3), trained.set(), until(is_done, evaluate))")
    puppet.do("threading.Thread(target=train).start(); trained.wait()")
    assert len(steps_of(puppet.end())) == 3
    assert products(puppet) == 3


def test_dynamo_compiles_no_more_with_the_hook_than_alone(cluster):
    def compile_all(name, env):
        command = [PYTHONS["torch"], JOBS / "compiled.py", cluster.folder / name]
        return cluster.start(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    cluster.agent("a")
    cluster.run("capture", "--detach", "--wait", "--duration-ms", 0, "--session-id", "compiled")
    jobs = [compile_all("alone", {"PYTHONPATH": ""}), compile_all("hooked", {**HOOKED, **cluster.host_env("a")})]
    outputs = [job.communicate(timeout=200) for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], outputs
    alone, hooked = (json.loads(stdout.splitlines()[-1]) for stdout, _ in outputs)
    for name, case in hooked["cases"].items():
        assert case["graphs"] == alone["cases"][name]["graphs"] > 0, name
        assert case["frames"] <= alone["cases"][name]["frames"], name
    assert f"fleetprof{os.sep}" not in outputs[1][1] and "fleetprof:" not in outputs[1][1]
    # One step comes first, and each case takes four.
    assert hooked["last_step"] == 1 + 4 * len(hooked["cases"])
    cluster.run("stop", "compiled")
    wait_until(lambda: not cluster.ask("status")["sessions"])
    assert len(steps_of(named(cluster.ask("hosts", "compiled"), "a"))) > 8

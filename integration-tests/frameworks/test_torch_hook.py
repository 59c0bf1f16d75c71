"""What differs between versions of PyTorch. TORCH_VENV names the version, and `.ci/run` tries an old one too."""

import json
import os
import subprocess
from pathlib import Path

import duckdb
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


@pytest.fixture(scope="module")
def models(puppet):
    puppet.do(f"exec(compile(Path('{JOBS}/models.py').read_text(), '{JOBS}/models.py', 'exec'))")
    return puppet


def scopes(puppet):
    """The runs of each row of the scope view, in an average step."""
    rows = [puppet.ask("scope", puppet.id, "--max_depth", 20)]
    for row in rows:
        rows += row["children"]
    return {row["name"]: row["run_count"] for row in rows}


def count_of(puppet, name):
    return sum(op["count"] for op in puppet.ask("top", puppet.id, "--limit", 0)["ops"] if op["name"] == name)


def test_ops_and_backward_ops_lie_under_their_modules_paths(models):
    models.capture("--steps", 3, loop="lambda: (run_models(), step())")
    runs = scopes(models)
    # The checkpointed block runs twice.
    assert [runs[f"h/{block}/mlp/0/aten::addmm"] for block in (0, 1)] == [1, 2]
    assert [runs[f"h/{block}/mlp/1/TanhBackward0"] for block in (0, 1)] == [1, 1]
    assert [runs[name] for name in ("h/0/aten::add", "MSELoss/aten::mse_loss")] == [1, 1]
    # Two models have a part `0`.
    assert [runs[name] for name in ("0/aten::addmm", "Sequential/0/aten::addmm")] == [1, 1]


def test_a_capture_may_begin_and_end_inside_a_forward_pass(models):
    models.do("net.module.h[0].inside = step")
    assert len(steps_of(models.capture("--steps", 3, loop="run_models"))) == 3
    models.do("net.module.h[0].inside = lambda: None")
    assert scopes(models)["h/0/mlp/0/aten::addmm"] == 1


def test_timed_modules_behave_as_they_do_alone_and_nothing_stays_behind(models):
    models.do("threads = threading.active_count()")
    models.begin_tracing()
    models.do("assert torch.nn.Module._compiled_call_impl is not None; check_that_the_job_sees_no_change(); step()")
    assert steps_of(models.end())
    # The watch looks for an evaluation in a job that stands still, until its next call of a module.
    models.do("step(); assert torch.nn.Module._compiled_call_impl is None, torch.nn.Module._compiled_call_impl")
    models.do("until(lambda: threading.active_count() <= threads)")


def test_of_very_many_quick_modules_the_smallest_are_not_timed(models):
    models.do("many = nn.Sequential(*(nn.Sequential(nn.Linear(1, 1), nn.ReLU()) for _ in range(1000)))")
    models.do("skipped = sys.modules['fleetprof._torch.module_budget'].classes_to_skip")
    for step_us, classes in [(600_200, "set()"), (600_000, "{nn.ReLU}"), (400_200, "{nn.ReLU}")]:
        models.do(f"assert skipped([*many.modules()], {step_us} * 1000) == {classes}")
    models.do("assert skipped([*many.modules()], 400_000 * 1000) == {nn.ReLU, nn.Linear}")
    models.do("many.forward = many[7].__call__; step(2)")
    models.capture("--steps", 2, loop="lambda: (many(torch.ones(1)), step())")
    assert scopes(models)["7/aten::relu"] == 1
    models.do("assert '_compiled_call_impl' not in vars(nn.ReLU)")


def test_what_is_past_the_limits_is_counted(puppet):
    puppet.do("calls, samples = (sys.modules['fleetprof._torch.' + name] for name in ('module_calls', 'samples'))")
    puppet.do("limits = calls._MAX_CALLS, samples._MAX_SAMPLES; calls._MAX_CALLS, samples._MAX_SAMPLES = 2, 4")
    puppet.capture("--steps", 7)
    puppet.do("calls._MAX_CALLS, samples._MAX_SAMPLES = limits")
    answer = json.dumps(puppet.ask("hosts", puppet.id))
    assert "the last 5 module calls" in answer and "samples of the stack" in answer


def test_saves_and_compiles_of_the_training_thread_are_marked(bare_puppet):  # noqa: F811
    puppet = bare_puppet
    puppet.do("import pickle, torch.distributed.checkpoint as dcp; state = model.state_dict()")
    puppet.begin_tracing()
    puppet.do("torch.save(state, scratch.name + '/own'); dcp.save(state, checkpoint_id=scratch.name + '/shards')")
    puppet.do("pickle.dumps(state); side = threading.Thread(target=torch.save, args=(state, os.devnull))")
    puppet.do("side.start(); side.join(); torch.compile(model, backend='eager')(torch.ones(5, 8)); step()")
    assert steps_of(puppet.end())
    events = f"read_parquet('{puppet.session(puppet.id)}/events/**/*.parquet')"
    counts = dict(duckdb.sql(f"select kind, count(*) from {events} group by kind").fetchall())
    assert counts["checkpoint"] == 2 and counts["compile"] > 0
    assert [count_of(puppet, name) for name in ("torch.save", "torch.compile")] == [1, 1]


def test_a_capture_makes_no_model_compile_again():
    command = [PYTHONS["torch"], JOBS / "compiled_earlier.py"]
    done = subprocess.run(command, env={**os.environ, **HOOKED}, capture_output=True, text=True, timeout=200)
    # The job drives the tracer itself, and has no agent.
    warnings = [line for line in done.stderr.splitlines() if "fleetprof:" in line and "no agent listens" not in line]
    assert done.returncode == 0 and warnings == [], done.stderr
    cases = json.loads(done.stdout.splitlines()[-1])
    for name, case in cases.items():
        assert case["compiled_before"] == case["compiled_in_capture"] == case["alone"] > 0, name
    assert cases["by block"]["times_modules"] and not cases["own call by block"]["times_modules"]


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

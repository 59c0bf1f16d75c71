"""Unedited PyTorch, TensorFlow 2 and JAX jobs under `fleetprof run`."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BINARY, HOOKED, ROOT, SHARED, Cluster, ask, named, run, wait_until

PYTHONS = {
    "torch": f"{os.environ['VENVS']}/{os.environ.get('TORCH_VENV', 'torch')}/bin/python",
    "jax": os.environ["VENVS"] + "/jax/bin/python",
    "tensorflow": sys.executable,
}
SCRIPTS = {"torch": "torch_ddp.py", "jax": "jax_multiprocess.py", "tensorflow": "tf_multiworker.py"}
# Part of the name of an op that every step of the job runs.
OPS = {"torch": "AttentionOp", "jax": "psum", "tensorflow": "refine_matmul"}
# `fleetprof run` has to bring the package itself.
BARE = {"PYTHONPATH": ""}
JOBS = Path(__file__).parent / "jobs"


# Below the range from which the kernel gives out ports, so that nothing takes one before its job has started.
UNUSED_PORTS = iter(range(24000, 29000, 10))


def free_port():
    return next(port for port in UNUSED_PORTS if not listens(port))


def torchrun(ranks):
    return [PYTHONS["torch"], "-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-port", free_port()]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def steps_of(host):
    assert host["status"] == "complete", host["reason"]
    (worker,) = host["workers"]
    return worker["steps"]


def in_a_row(steps, count):
    return steps == list(range(steps[0], steps[0] + count))


class Fleet(Cluster):
    def launch(self, host, *command, env=None, **options):
        command = [BINARY, "run", "--aggregator", self.address, "--", *command]
        return self.start(command, {**BARE, **self.host_env(host), **(env or {})}, text=True, **options)


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path)
    yield fleet
    # `fleetprof run` can pass on this signal, and not a kill.
    for process in fleet.processes:
        process.terminate()
    fleet.close()


def frameworks(*slow):
    """Every framework as a test's parameter. Those named are left to the slow suite."""
    return [pytest.param(name, marks=[pytest.mark.slow] if name in slow else []) for name in PYTHONS]


@pytest.mark.parametrize("framework", frameworks("jax", "tensorflow"))
def test_two_ranks_give_one_profile_twice_and_outlive_the_daemons(fleet, framework):
    agents, port, jobs = [fleet.agent(host) for host in "ab"], free_port() % 1000 + 21000, []
    for rank, host in enumerate("ab"):
        flags, env = ["--world-size", 2, "--rank", rank, "--base-port", port], {}
        if framework == "torch":
            flags, env = (
                [],
                {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)},
            )
        command = [PYTHONS[framework], SHARED / "jobs" / SCRIPTS[framework], "--steps", 220, *flags]
        jobs.append(fleet.launch(host, *command, env=env, stdout=subprocess.PIPE))
    wait_until(lambda: len(fleet.workers()) == 2)
    if framework != "torch":
        assert all(json.loads(line)["event"] == "ready" for line in map(next_report, jobs))

    for count, start in ((4, ["--start-step", 50]), (3, [])):
        session = Path(fleet.run("capture", "--steps", count, *start).stdout.decode().strip())
        hosts = [named(ask("hosts", session), host) for host in "ab"]
        assert [host["workers"][0]["rank"] for host in hosts] == [0, 1]
        for host in hosts:
            assert in_a_row(steps_of(host), count)
            assert not start or steps_of(host)[0] == 50
        counts = [op["count"] for op in ask("top", session)["ops"] if OPS[framework] in op["name"]]
        assert 2 * count in counts

    if framework != "tensorflow":
        assert "1 of the job's 2 ranks" in str(fleet.ask("capture", "--steps", 3, "--hosts", "a")["diagnosis"])

    fleet.run("capture", "--detach", "--duration-ms", 0)
    wait_until(lambda: fleet.ask("status")["sessions"])
    assert [job.poll() for job in jobs] == [None, None]
    agents[0].kill()
    fleet.aggregator.kill()
    for job in jobs:
        assert json.loads(next_report(job))["steps"] == 220
        assert job.wait(60) == 0


def next_report(job):
    # gloo writes to stdout too.
    return next(line for line in job.stdout if line.startswith("{"))


def test_torchrun_with_nothing_else_started_has_only_its_ranks_as_workers(tmp_path):
    job = [SHARED / "jobs/torch_ddp.py", "--steps", 14, "--workers", 1]
    done = run("run", "--out", tmp_path / "out", "--", *torchrun(2), *job, env={**os.environ, **BARE})
    assert "AttentionOp" in done.stdout.decode()
    assert "Verdict: " in done.stdout.decode()
    workers = [worker for host in ask("hosts", tmp_path / "out")["hosts"] for worker in host["workers"]]
    assert sorted(worker["rank"] for worker in workers) == [0, 1]
    assert [worker["steps"] for worker in workers] == [list(range(2, 10))] * 2


def test_a_job_without_markers_is_divided_by_its_calls(tmp_path):
    job = [PYTHONS["jax"], SHARED / "jobs/jax_multiprocess.py", "--steps", 12, "--markers", "off"]
    run("run", "--out", tmp_path / "out", "--", *job, env={**os.environ, **BARE})
    answer = ask("hosts", tmp_path / "out")
    assert len(answer["hosts"][0]["workers"][0]["steps"]) == 8
    assert "marks no steps" in json.dumps(answer)


def test_attach_gives_the_same_hook_and_two_optimizers_make_one_step(cluster):
    cluster.agent("a")
    command = [PYTHONS["torch"], Path(__file__).parent / "jobs/two_optimizers.py"]
    job = cluster.start(command, cluster.host_env("a"), stdin=subprocess.PIPE)
    wait_until(cluster.workers)
    session = cluster.run("capture", "--steps", 4).stdout.decode().strip()
    assert in_a_row(steps_of(named(ask("hosts", session), "a")), 4)
    assert [op["count"] for op in ask("top", session)["ops"] if op["name"] == "aten::addmm"] == [4]
    job.stdin.close()
    assert job.wait(60) == 0


def test_the_boot_file_runs_the_one_it_hides_and_loads_no_framework(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    path = os.pathsep.join(map(str, [ROOT / "python/fleetprof/_boot", ROOT / "python", tmp_path]))
    check = """
import sys, sitecustomize, threading
assert sitecustomize.OWN and threading.active_count() == 1
assert sys.modules["fleetprof._worker.attachment"].current() is None
assert not {"torch", "jax", "tensorflow"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", check], env={**os.environ, "PYTHONPATH": path}).returncode == 0


class Puppet(Fleet):
    def __init__(self, folder, framework):
        super().__init__(folder)
        self.framework, self.port = framework, free_port()
        self.agent("a")
        script, env = (
            Path(__file__).parent / "jobs/framework_puppet.py",
            {"FLEETPROF_PROFILER_PORT": str(self.port - 1)},
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.job = self.launch("a", PYTHONS[framework], script, framework, env={**env, "LOCAL_RANK": "1"}, **pipes)
        self.do("step(3)")
        wait_until(self.workers)

    def tell(self, code):
        print(code, file=self.job.stdin, flush=True)

    def do(self, code):
        self.tell(code)
        assert self.job.stdout.readline() == "ok\n"

    def begin(self, *options):
        self.do("before = hook().controller.capture")
        self.id = self.run("capture", "--detach", *(options or ["--duration-ms", 0])).stdout.decode().strip()
        self.do("until(lambda: hook().controller.capture not in (None, before))")

    def begin_tracing(self):
        self.begin()
        self.do("until(is_tracing, step); step(3)")

    def end(self):
        self.run("stop", self.id)
        return named(self.ask("hosts", self.id), "a")

    def capture(self, *options, loop="step"):
        self.begin(*options)
        self.do(f"until(is_done, {loop})")
        return self.end()


class BarePuppet(Puppet):
    """The job is this process's own child, with no `fleetprof run` between."""

    def agent(self, host):
        self.the_agent = super().agent(host)

    def launch(self, host, *command, env=None, **options):
        return self.start(command, {**HOOKED, **self.host_env(host)}, text=True, **options)


@pytest.fixture
def bare_puppet(tmp_path, request):
    puppet = BarePuppet(tmp_path, getattr(request, "param", "torch"))
    yield puppet
    puppet.close()


@pytest.fixture(scope="module", params=PYTHONS)
def puppet(request, tmp_path_factory):
    puppet = Puppet(tmp_path_factory.mktemp(request.param), request.param)
    yield puppet
    puppet.job.stdin.close()
    puppet.close()


def test_the_jobs_profiler_is_left_alone_if_it_came_first(puppet):
    puppet.do("start_own(); step()")
    puppet.begin()
    puppet.do("step(); until(is_done, step); stop_own()")
    host = puppet.end()
    assert host["status"] == "failed" and "own profiler was running" in host["reason"]


def test_the_hook_makes_way_for_the_jobs_profiler(puppet):
    puppet.begin_tracing()
    puppet.do("start_own(); step(2); until(is_done); stop_own()")
    host = puppet.end()
    assert host["status"] == "partial" and "started its own profiler" in host["reason"]
    assert len(host["workers"][0]["steps"]) >= 2


def test_the_jobs_profiler_works_between_two_captures(puppet):
    assert in_a_row(steps_of(puppet.capture("--steps", 2)), 2)
    puppet.do("start_own(); step(2); stop_own()")
    assert in_a_row(steps_of(puppet.capture("--steps", 2)), 2)


def test_the_frameworks_own_way_to_profile_later_still_works(puppet):
    """For PyTorch that is a schedule, whose warm-up no flag shows. For the others it is a profiler server."""
    if puppet.framework == "torch":
        puppet.do("start_own(schedule=torch.profiler.schedule(wait=0, warmup=1, active=5))")
        assert "own profiler was running" in puppet.capture("--steps", 2)["reason"]
        puppet.do("profile.step(); step(); stop_own()")
        return
    wait_until(lambda: listens(puppet.port))

    def serve(port):
        puppet.do(f"serve({port})")
        wait_until(lambda: listens(port))
        if puppet.framework == "jax":
            puppet.do("jax.profiler.stop_server()")

    serve(free_port())
    puppet.begin_tracing()
    serve(free_port())
    assert steps_of(puppet.end())
    serve(free_port())
    puppet.do(f"serve({puppet.port})")
    assert listens(puppet.port) and in_a_row(steps_of(puppet.capture("--steps", 2)), 2)


def test_the_levels_have_their_effect(puppet):
    def events(*options):
        host = puppet.capture("--steps", 2, *options)
        assert len(steps_of(host)) == 2
        return host["workers"][0]["events"]

    assert events("--python-tracer-level", 1, "--host-tracer-level", 3) > events()


def test_a_job_that_has_gone_quiet_still_hands_over(puppet):
    puppet.begin_tracing()
    assert len(steps_of(puppet.end())) >= 2


def test_the_jobs_own_marks_take_over(puppet):
    puppet.do("import fleetprof; marks = itertools.count(500); marked = lambda: (fleetprof.step(next(marks)), step(2))")
    puppet.do("marked()")
    assert steps_of(puppet.capture("--start-step", 510, "--steps", 3, loop="marked")) == [510, 511, 512]


def test_a_job_that_ends_in_mid_capture_hands_over_its_steps(puppet):
    puppet.begin()
    puppet.do("import fleetprof; until(is_tracing, lambda: fleetprof.step(600))")
    puppet.do("for number in (700, 701): fleetprof.step(number); step()")
    puppet.job.stdin.close()
    assert puppet.job.wait(60) == 0
    assert steps_of(puppet.end())[-2:] == [700, 701]

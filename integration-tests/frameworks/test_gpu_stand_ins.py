"""What the hooks do on a GPU, against stand-ins. `.ci/gpu` tries the same on a real one."""

import os
import subprocess
import sys
import types

import pytest
from conftest import ROOT, ask, measures_time, named, wait_until
from test_jobs import JOBS, PYTHONS, in_a_row, steps_of, torchrun

sys.path.insert(0, str(ROOT / "python"))
from fleetprof._agent.notes import Note
from fleetprof._capture import usage
from fleetprof._capture.tracer import Memory
from fleetprof._torch import cupti, graphs
from fleetprof._torch.tracer import TorchTracer


def test_each_replay_of_a_graph_that_holds_the_optimizer_is_a_step(cluster):
    cluster.agent("a")
    cluster.start([PYTHONS["torch"], JOBS / "stand_in_cuda.py", "graph"], cluster.host_env("a"))
    wait_until(lambda: any(worker["step_ns"] for worker in cluster.workers()))
    assert 50e6 < cluster.workers()[0]["step_ns"] < 70e6
    session = cluster.run("capture", "--steps", 3).stdout.decode().strip()
    assert in_a_row(steps_of(named(ask("hosts", session), "a")), 3)


@measures_time
def test_a_slow_device_is_named_by_events_that_are_read_late(cluster):
    cluster.agent("a")
    job = cluster.start([*torchrun(2), JOBS / "stand_in_cuda.py", "waits"], cluster.host_env("a"))
    try:
        wait_until(lambda: len(cluster.workers()) == 2)
        wait_until(lambda: cluster.ask("status")["alerts"] or job.poll(), 15)
        (alert,) = cluster.ask("status")["alerts"]
        assert (alert["kind"], [worker["rank"] for worker in alert["workers"]]) == ("straggler", [1])
        waits_ms = {worker["rank"]: worker["wait_ns"] / 1e6 for worker in cluster.workers()}
        assert waits_ms == pytest.approx({0: 80, 1: 0}, abs=10)
    finally:
        job.terminate()
        job.wait(60)


@pytest.fixture
def torch(monkeypatch):
    cuda = types.SimpleNamespace(is_initialized=lambda: True, is_current_stream_capturing=lambda: False)
    torch = types.SimpleNamespace(cuda=cuda, version=types.SimpleNamespace(cuda="12.4"))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(cupti.atexit, "register", lambda function: None)
    monkeypatch.setattr(os, "environ", {})
    return torch


@pytest.mark.parametrize(
    "version, uses_graphs, own_choice, teardown, notes",
    [
        ("12.4", False, None, "1", []),
        ("12.4", True, None, "0", ["cupti_stays_attached"]),
        ("12.6", True, None, "1", []),
        ("13.0", True, "0", "0", []),
        (None, False, None, None, []),
    ],
)
def test_cupti_is_detached_unless_attaching_again_would_crash(
    torch, monkeypatch, version, uses_graphs, own_choice, teardown, notes
):
    torch.version.cuda = version
    monkeypatch.setattr(graphs, "are_in_use", uses_graphs)
    os.environ.update({"TEARDOWN_CUPTI": own_choice} if own_choice else {})
    state = cupti.Cupti()
    state.note_start()
    assert (state.note_stop(), os.environ.get("TEARDOWN_CUPTI")) == (list(map(Note, notes)), teardown)
    assert state.is_detaching() == (teardown == "1") and state.may_attach()


def test_cupti_is_not_attached_again_once_an_old_cuda_has_made_graphs(torch, monkeypatch):
    state = cupti.Cupti()
    state.note_start()
    state.note_stop()
    monkeypatch.setattr(graphs, "are_in_use", True)
    assert not state.may_attach()


def test_the_profiler_neither_starts_nor_waits_for_the_device_while_a_graph_is_recorded(torch):
    calls = []
    torch.cuda.synchronize = lambda: calls.append("synchronize")
    tracer = TorchTracer()
    tracer._profile = types.SimpleNamespace(use_device="cuda", _stop_collection=lambda: calls.append("stop"))
    torch.cuda.is_current_stream_capturing = lambda: True
    tracer.pause(wait_for_device=True)
    assert calls == [] and not tracer.is_ready()
    torch.cuda.is_current_stream_capturing = lambda: False
    tracer.pause(wait_for_device=True)
    assert calls == ["synchronize", "stop"] and tracer.is_ready()


def test_a_steps_peak_is_the_allocators_if_that_rose_and_else_the_highest_sample():
    samples = iter([Memory(10, 90), Memory(40, 90), Memory(20, 90), Memory(20, 120)])
    sampler, steps = usage.Usage(types.SimpleNamespace(device_memory=lambda: [next(samples)])), [{}, {}]
    for step in (None, steps[0], steps[0], steps[1]):
        sampler.add_to(step)
    assert [step["peak_device_memory_bytes"] for step in steps] == [40, 120]


@pytest.mark.parametrize(
    "line, folder, quota, unlimited, stat",
    [
        ("0::/pod/job", "", "cpu.max", "max 100000", "throttled_usec 7"),
        ("3:cpu,cpuacct:/pod/job", "cpu,cpuacct", "cpu.cfs_quota_us", "-1", "throttled_time 7000"),
    ],
)
def test_throttling_is_read_from_the_cgroups_that_have_a_quota(tmp_path, line, folder, quota, unlimited, stat):
    pod = tmp_path / "sys/fs/cgroup" / folder / "pod"
    files = {pod / quota: "200000", pod / "cpu.stat": f"nr_periods 1\n{stat}\n", pod / "job" / quota: unlimited}
    for path, text in {**files, tmp_path / "proc/self/cgroup": f"5:memory:/pod\n{line}\n"}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert [usage.read_throttled_ns(file) for file in usage.cpu_stat_files(tmp_path)] == [7000]


DRIVER = """
int cuDeviceGet(int *device, int index) { *device = index + 1; return index > 3; }
int cuDeviceGetUuid(char *uuid, int device) { uuid[15] = device; return 0; }
"""


def test_a_gpus_uuid_comes_from_a_driver_that_the_job_has_loaded(tmp_path):
    library = tmp_path / "libcuda.so.1"
    compiler = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, "-x", "c", "-"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    check = f"""
import ctypes
from fleetprof._worker import gpu_uuid
assert gpu_uuid.of(0) is None
ctypes.CDLL("{library}")
assert [gpu_uuid.of(1), gpu_uuid.of(4)] == ["GPU-00000000-0000-0000-0000-000000000002", None]
"""
    subprocess.run([sys.executable, "-c", check], check=True)

"""What a capture costs a PyTorch job. Run it with an interpreter that has torch. Exits with 1 on a missed target."""

from __future__ import annotations

import gzip
import json
import queue
import socket
import statistics
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import fleetprof
from fleetprof._torch.module_calls import ModuleCalls
from fleetprof._torch.module_names import ModuleNames
from fleetprof._torch.samples import Sampler

STEP_SECONDS = 0.05
OPS = 100_000
TRIALS = 3
ROUNDS = 31
CAPTURED_STEPS = 8
LENGTHS = struct.Struct("<II")


class StandInAgent:
    def __init__(self, folder: str) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/hook.sock")
            listener.listen()
            listener.settimeout(30)
            fleetprof.attach(folder)
            self._connection = listener.accept()[0]
        self._armed: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.done = threading.Event()
        self.trace = b""
        threading.Thread(target=self._read, daemon=True).start()

    def capture(self, steps: int) -> None:
        self.done.clear()
        self.trace = b""
        start = {"type": "start", "session": str(time.time_ns()), "worker": "measured", "steps": steps}
        header = json.dumps(start).encode()
        self._connection.sendall(LENGTHS.pack(len(header), 0) + header)
        self._armed.get(timeout=30)

    def ops(self) -> int:
        return gzip.decompress(self.trace).count(b'"cpu_op"')

    def _read(self) -> None:
        frames = self._connection.makefile("rb")
        while lengths := frames.read(LENGTHS.size):
            header, payload = map(frames.read, LENGTHS.unpack(lengths))
            kind = json.loads(header)["type"]
            if kind == "armed":
                self._armed.put(None)
            elif kind == "kineto":
                self.trace = payload
            elif kind == "done":
                self.done.set()
            elif kind == "loss":
                print(header.decode(), file=sys.stderr)


class Job:
    def __init__(self, depth: int = 8) -> None:
        layers = [layer for _ in range(depth) for layer in (torch.nn.Linear(16, 16), torch.nn.ReLU())]
        self._model, self._batch = torch.nn.Sequential(*layers), torch.ones(4, 16)
        self.optimizer = torch.optim.SGD(self._model.parameters(), lr=0.001)

    def busy_step(self) -> None:
        """Only tiny ops, which is the worst case: the job wants the GIL all the time."""
        self._model(self._batch).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def paced_step(self) -> None:
        """The same ops, after a wait that stands in for a device."""
        time.sleep(STEP_SECONDS)
        self.busy_step()


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_time(work: Callable[[], object], count: int) -> float:
    return statistics.median(timed(work) for _ in range(count))


def mean_time(work: Callable[[], object]) -> float:
    """Over a whole second, because its error is multiplied by the thousands of short steps that it is taken from."""
    times, deadline = [], time.monotonic() + 1
    while time.monotonic() < deadline:
        times.append(timed(work))
    return statistics.fmean(times)


def cpu_time(work: Callable[[], object]) -> float:
    began = time.thread_time()
    work()
    return time.thread_time() - began


def module_cost(step: Callable[[], None]) -> float:
    """The share that timing modules adds to the CPU time of a capture's steps. Steps with and without take turns."""
    step_ns = int(statistics.median(cpu_time(step) for _ in range(9)) * 1e9)
    first, later = [], []
    torch.autograd.profiler.profile(use_kineto=True, record_shapes=True).__enter__()
    for _ in range(ROUNDS):
        before = cpu_time(step)
        calls = ModuleCalls(ModuleNames())
        calls.start(step_ns)
        # A capture's first step also names the modules.
        first.append(cpu_time(step) / before)
        with_modules = cpu_time(step)
        calls.stop()
        step()
        later.append(with_modules / cpu_time(step))
    # Leaving the profile as a context manager would take far longer than the steps.
    torch.autograd.profiler._disable_profiler()
    torch.autograd.profiler._run_on_profiler_stop()
    return (statistics.median(first) + (CAPTURED_STEPS - 1) * statistics.median(later)) / CAPTURED_STEPS - 1


def sample_cost(job: Job) -> float:
    """The share of the time in which the sampler runs. The training thread cannot run Python meanwhile."""
    sampler = Sampler(ModuleNames())
    sampler.start()
    others_before = time.process_time() - time.thread_time()
    seconds = timed(lambda: mean_time(job.busy_step))
    sampler.stop()
    return (time.process_time() - time.thread_time() - others_before) / seconds


def stock_stall(job: Job, steps: int, folder: str) -> float:
    profile = torch.profiler.profile(record_shapes=True)
    profile.start()
    for _ in range(steps):
        job.busy_step()
    return timed(profile.stop) + timed(lambda: profile.export_chrome_trace(f"{folder}/stock.json"))


def hook_stall(job: Job, agent: StandInAgent, steps: int, then: Callable[[], None]) -> tuple[float, float]:
    """The longest delay of one step, and the sum of all delays, from the stop until the agent has the trace."""
    usual = mean_time(then)
    agent.capture(steps)
    for _ in range(steps):
        job.busy_step()
    delays = []
    while not agent.done.is_set():
        delays.append(timed(then) - usual)
    return max(delays), sum(delays)


def report(what: str, ratio: float, detail: str, target: float | None = None) -> bool:
    met = target is None or ratio <= target
    verdict = "" if target is None else f"  target {target:g}: {'met' if met else 'MISSED'}"
    print(f"{what:<58}{ratio:8.4f}  ({detail}){verdict}", flush=True)
    return met


def measure(folder: str) -> bool:
    torch.set_num_threads(1)
    job, agent = Job(), StandInAgent(folder)
    met = []
    samples = sample_cost(job)
    for depth in (8, 30, 100):
        ratio = 1 + samples + module_cost(Job(depth).busy_step)
        met.append(report("traced step with modules and samples / without", ratio, f"{2 * depth} modules", 1.05))

    before = median_time(job.paced_step, 20)
    for capture in (1, 2):
        agent.capture(20)
        job.paced_step()
        during = median_time(job.paced_step, 20)
        assert agent.done.wait(30), "the capture did not end"
        after = median_time(job.paced_step, 20)
        report(f"step during capture {capture} / before", during / before, f"{during * 1e3:.1f} ms")
        met.append(report(f"step after capture {capture} / before", after / before, f"{after * 1e3:.1f} ms", 1.02))

    steps = OPS * 20 // agent.ops() + 1
    stock = statistics.median(stock_stall(job, steps, folder) for _ in range(TRIALS))
    for name, then, target in (("50 ms", job.paced_step, 0.5), ("GIL-bound", job.busy_step, None)):
        longest, total = map(statistics.median, zip(*(hook_stall(job, agent, steps, then) for _ in range(TRIALS))))
        against = f"ms of {stock * 1e3:.0f}, {agent.ops()} ops"
        what = f"{name} steps / stop+export"
        met.append(report(f"longest stall at stop, {what}", longest / stock, f"{longest * 1e3:.0f} {against}", 0.5))
        met.append(report(f"all time lost to stop, {what}", total / stock, f"{total * 1e3:.0f} {against}", target))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fleetprof-") as scratch:
        sys.exit(0 if measure(scratch) else 1)

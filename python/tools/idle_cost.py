"""What an idle hook costs a job whose steps take 100 ms: idle_cost.py torch|jax|tf. Exits with 1 above 0.1%.

Two processes run the same steps side by side. Halfway, one attaches. The cost is how much more CPU time its training
thread then takes than the other's, beyond the difference before, plus all that the hook's own threads take.
"""

from __future__ import annotations

import json
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

STEP_SECONDS = 0.1
STEPS = 150
WARM_UP_STEPS = 10
TARGET = 0.001
HOOKED_RANK = 0

Step = Callable[[int], object]


class Times(NamedTuple):
    """In seconds of CPU time for one step."""

    first_half: float
    second_half: float
    side_threads: float


def torch_step(rank: int, folder: str) -> Step:
    """The two processes are the ranks of one job."""
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.ones(8)

    def step(number: int) -> None:
        model(batch).sum().backward()
        optimizer.step()

    return step


def jax_step(rank: int, folder: str) -> Step:
    import jax

    update = jax.jit(lambda weights: weights @ weights)
    weights = jax.numpy.eye(8)

    def step(number: int) -> None:
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            update(weights).block_until_ready()

    return step


def tf_step(rank: int, folder: str) -> Step:
    import tensorflow as tf

    update: Any = tf.function(lambda weights: weights @ weights)
    weights = tf.eye(8)

    def step(number: int) -> None:
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            update(weights).numpy()

    return step


def median_cpu_time(step: Step, numbers: range) -> float:
    """The sleep stands in for a device, and leaves the caches as cold as a real step does."""
    times = []
    for number in numbers:
        time.sleep(STEP_SECONDS)
        began = time.thread_time()
        step(number)
        times.append(time.thread_time() - began)
    return statistics.median(times)


def side_threads_time() -> float:
    threads = [thread.ident for thread in threading.enumerate() if thread.name == "fleetprof" and thread.ident]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in threads)


def train(framework: str, rank: int, folder: str) -> Times:
    step = {"torch": torch_step, "jax": jax_step, "tf": tf_step}[framework](rank, folder)
    median_cpu_time(step, range(WARM_UP_STEPS))
    first_half = median_cpu_time(step, range(STEPS))
    if rank == HOOKED_RANK:
        sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
        import fleetprof

        fleetprof.attach(folder)
    median_cpu_time(step, range(2 * WARM_UP_STEPS))
    side_threads_before = side_threads_time()
    second_half = median_cpu_time(step, range(STEPS, 2 * STEPS))
    return Times(first_half, second_half, (side_threads_time() - side_threads_before) / STEPS)


def measure(framework: str, folder: str) -> bool:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(f"{folder}/hook.sock")
        agent.listen()
        agent.settimeout(300)
        commands = [[sys.executable, __file__, framework, str(rank), folder] for rank in range(2)]
        ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        heard = agent.accept()[0].makefile("rb").read()
    assert max(map(int, re.findall(rb'"finished": (\d+)', heard))) > STEPS, "the hook did not see the steps"
    hooked, plain = (Times(*json.loads(rank.communicate()[0].splitlines()[-1])) for rank in ranks)
    in_step = (hooked.second_half - plain.second_half) - (hooked.first_half - plain.first_half)
    share = (in_step + hooked.side_threads) / STEP_SECONDS
    print(
        f"{framework}: an idle hook takes {share:.3%} of a 100 ms step: {in_step * 1e6:.0f} us on the training thread "
        f"and {hooked.side_threads * 1e6:.0f} us beside it{'' if share <= TARGET else '. MISSED'}"
    )
    return share <= TARGET


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(train(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
    else:
        with tempfile.TemporaryDirectory(prefix="fleetprof-") as scratch:
            sys.exit(0 if measure(sys.argv[1], scratch) else 1)

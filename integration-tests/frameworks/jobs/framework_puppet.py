"""A one-process job of the framework named by its argument. It runs each line of its input as Python, and answers "ok".

It does not import fleetprof. Each framework gives `step`, and `start`, `stop` and `serve` for its own profiler.
"""

import contextlib
import ctypes  # noqa: F401
import itertools
import os  # noqa: F401
import signal  # noqa: F401
import sys
import tempfile
import threading  # noqa: F401
import time
from pathlib import Path

numbers = itertools.count()
scratch = tempfile.TemporaryDirectory()

if sys.argv[1] == "torch":
    import torch

    model = torch.nn.Linear(8, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def work():
        model(torch.ones(5, 8)).sum().backward()
        optimizer.step()

    def evaluate():
        with torch.no_grad():
            model(torch.ones(5, 8))
        time.sleep(0.001)

    def wait_in_native_code():
        """As in a collective: the GIL is free, and no signal ends the wait."""
        torch.futures.Future().wait()

    def marker(number):
        return contextlib.nullcontext()

    def start(folder, **options):
        global profile
        profile = torch.profiler.profile(**options)
        profile.start()

    def stop(folder):
        profile.stop()
        profile.export_chrome_trace(f"{folder}/trace.json")

    SIGN = b"aten::addmm"
elif sys.argv[1] == "jax":
    import jax

    product = jax.jit(lambda x: x @ x)
    start, serve = jax.profiler.start_trace, jax.profiler.start_server

    def work():
        product(jax.numpy.ones((256, 256))).block_until_ready()

    def marker(number):
        return jax.profiler.StepTraceAnnotation("train", step_num=number)

    def stop(folder):
        jax.profiler.stop_trace()

    SIGN = b"PjitFunction"
else:
    import tensorflow as tf

    product = tf.function(lambda x: x @ x)
    start, serve = tf.profiler.experimental.start, tf.profiler.experimental.server.start

    def work():
        product(tf.ones((256, 256))).numpy()

    def marker(number):
        return tf.profiler.experimental.Trace("train", step_num=number, _r=1)

    def stop(folder):
        tf.profiler.experimental.stop()

    SIGN = b"MatMul"


def step(count=1):
    for _ in range(count):
        with marker(next(numbers)):
            time.sleep(0.02)
            work()


def start_own(**options):
    global own
    own = tempfile.mkdtemp(dir=scratch.name)
    start(own, **options)


def stop_own():
    stop(own)
    assert any(SIGN in path.read_bytes() for path in Path(own).rglob("*.*")), "the job's own trace has no ops"


def until(holds, then=lambda: time.sleep(0.01)):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        then()


def hook():
    return sys.modules["fleetprof._worker.attachment"].current()


def is_tracing():
    return sys.modules["fleetprof._capture.profiler_lock"]._current is not None


def is_done():
    return hook().controller.capture._done


for line in sys.stdin:
    exec(line)
    print("ok", flush=True)

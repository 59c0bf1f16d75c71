"""Trains while every entry point of the hooks raises: faulty_hooks.py FRAMEWORK. It prints a report as JSON.

At first each raises after doing its work, so that those which it installs are reached too. Then each raises at once.
"""

import atexit
import functools
import importlib.util
import json
import logging
import os
import signal
import sys
import tempfile
import time
import types

made, raised, unguarded = set(), set(), set()
raises_at_once = False
scratch = tempfile.TemporaryDirectory()
logging.disable()


def load_with_faults():
    """Change the guard before the rest of the package takes it."""
    spec = importlib.util.find_spec("fleetprof")
    package = sys.modules["fleetprof"] = importlib.util.module_from_spec(spec)
    guard = importlib.import_module("fleetprof._patching.guard")
    guarded = guard.guarded

    def with_fault(function):
        name = function.__qualname__
        if function is not print:
            made.add(name)

        @functools.wraps(function)
        def faulty(*args, **kwargs):
            # A result is kept, or the import hook would find nothing to hook.
            if not raises_at_once and (result := function(*args, **kwargs)):
                return result
            raised.add(name)
            raise ZeroDivisionError(name)

        return guarded(faulty)

    guard.guarded = with_fault
    spec.loader.exec_module(package)
    return package


# Exit handlers run last to first, so this one sees the hook's.
atexit.register(lambda: print(json.dumps({"made": [*made], "raised": [*raised], "unguarded": [*unguarded]})))
fleetprof = load_with_faults()
fleetprof._install.attach_when_training()
GUARD = fleetprof._patching.guard.GUARD_CODE
DOORS = {GUARD, *fleetprof._patching.intercept.WRAPPER_CODES}


def is_ours(code):
    return code.co_filename.startswith(fleetprof._patching.guard.PACKAGE_FOLDER)


def note_unguarded_calls(frame, event, _):
    """Our code may run only above a guard, with no wrapper between, since above a wrapper the job runs again."""
    if event == "call" and is_ours(frame.f_code) and frame.f_code not in DOORS:
        caller = frame.f_back
        while caller is not None and caller.f_code not in DOORS:
            caller = caller.f_back
        if caller is None or caller.f_code is not GUARD:
            unguarded.add(frame.f_code.co_name)


def note_unguarded_patches():
    """Also those that this job never calls."""
    modules = [module for name, module in list(sys.modules.items()) if not name.startswith(("fleetprof", "__main__"))]
    values = [value for module in modules for value in list(getattr(module, "__dict__", {}).values())]
    values += [member for value in values if issubclass(type(value), type) for member in list(vars(value).values())]
    for value in values:
        function = value.fget if type(value) is property else value
        if type(function) is types.FunctionType and is_ours(function.__code__) and function.__code__ not in DOORS:
            unguarded.add(function.__name__)


def fails_with(error, work):
    try:
        work()
    except error:
        return True
    return False


if sys.argv[1] == "torch":
    import torch

    torch.distributed.init_process_group("gloo", init_method=f"file://{scratch.name}/store", rank=0, world_size=1)
    DOORS.add(fleetprof._torch.dynamo.untraced_hook(print).__code__)
    # As in a capture, which has ended by the time that the hooks raise at once.
    timed_call = fleetprof._torch.module_calls.ModuleCalls(fleetprof._torch.module_names.ModuleNames()).timed_call()
    DOORS.add(timed_call.__code__)
    DOORS.add(fleetprof._torch.module_probe.probe.probing_call(print).__code__)

    def train():
        weight = torch.ones(2, requires_grad=True)
        # Until there is an optimizer, a model's calls are watched.
        assert torch.nn.Identity()(weight) is weight
        optimizer = torch.optim.SGD([weight], lr=1)
        # The first step hooks the parameter.
        optimizer.step()
        torch.nn.Identity()(2 * weight).sum().backward()
        assert torch.distributed.all_reduce(weight.grad, async_op=True).wait()
        optimizer.step()
        assert weight.tolist() == [-1, -1]
        group = torch.distributed.group.WORLD
        assert all(fails_with(TypeError, transfer) for transfer in (group.send, group.recv, group.recv_anysource))
        assert fails_with(RuntimeError, (2 * weight.detach()).sum().backward)
        assert fails_with(KeyboardInterrupt, lambda: optimizer.step(lambda: signal.raise_signal(signal.SIGINT)))

    def use_the_rest():
        with torch.autograd.profiler.profile() as profile:
            train()
        assert profile.function_events
        for method in ("capture_begin", "capture_end", "replay"):
            assert fails_with(Exception, functools.partial(getattr(torch.cuda.CUDAGraph, method), torch.nn.Identity()))
        if raises_at_once:
            type("OwnGroup", (torch.distributed.ProcessGroup,), {})
            # Only several ranks, a hang or a GPU would reach these.
            fleetprof._torch.waits.Waits._after_backward(None)
            fleetprof._steps.heartbeat.Heartbeat._describe_groups(None, None)
            fleetprof._torch.cupti.Cupti._before_exit(None)
        assert timed_call(torch.nn.Identity(), 3) == 3
        torch.save(3, f"{scratch.name}/saved")
        assert torch.load(f"{scratch.name}/saved") == 3
        # Dynamo is too slow to run under a profile function.
        sys.setprofile(None)
        assert torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)) == 2
        sys.setprofile(note_unguarded_calls)
elif sys.argv[1] == "jax":
    import jax

    def train():
        with jax.profiler.StepTraceAnnotation("train", step_num=1):
            assert float(jax.block_until_ready(jax.numpy.ones(2).sum().block_until_ready())) == 2

    def use_the_rest():
        with jax.profiler.trace(scratch.name), jax.debug_nans(False):
            train()
        jax.profiler.start_server(0)
        jax.profiler.stop_server()
else:
    import tensorflow as tf

    total = tf.function(tf.reduce_sum)

    def train():
        with tf.profiler.experimental.Trace("train", step_num=1):
            assert float(total(tf.ones(2))) == 2

    def use_the_rest():
        with tf.profiler.experimental.Profile(scratch.name):
            train()
        tf.keras.callbacks.CallbackList().on_train_batch_begin(0)
        assert tf.distribute.Server.create_local_server().target
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            counter = tf.compat.v1.Variable(0)
            session.run(counter.initializer)
            # Making and opening one are the job's own calls, which raise if it misuses them.
            sys.setprofile(None)
            with fleetprof.ProfileContext(scratch.name, trace_steps=[0], dump_steps=[]):
                sys.setprofile(note_unguarded_calls)
                assert [session.run(counter.assign_add(1)) for _ in range(2)] == [1, 2]
            assert fails_with(TypeError, session.run)
            assert fails_with(ValueError, lambda: session.run("absent:0"))


def use_the_process():
    fleetprof.attach()
    fleetprof.step()
    os.kill(os.getpid(), signal.SIGURG)
    signal.raise_signal(signal.SIGURG)
    assert os.waitpid(os.fork() or os._exit(0), 0)[1] == 0
    assert fails_with(ImportError, lambda: importlib.import_module("absent"))


sys.setprofile(note_unguarded_calls)
train()
while fleetprof._capture.profiler_lock._current is None:
    train()
    time.sleep(0.02)
for _ in range(3):
    train()
use_the_rest()
use_the_process()
raises_at_once = True
train()
use_the_rest()
use_the_process()
while "Heartbeat.beat" not in raised:
    time.sleep(0.05)
sys.setprofile(None)
note_unguarded_patches()

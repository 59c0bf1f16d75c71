"""A job on a stand-in for `torch.cuda`, which ends the process at any call that would harm a real job.

stand_in_cuda.py graph    each step is one replay of a graph that holds the optimizer, and takes 50 ms
stand_in_cuda.py waits    under torchrun. Rank 1's device has 80 ms more work, and all hosts run ahead
"""

import os
import sys
import time

import torch
import torch.distributed as dist


def harm(what):
    print(what, file=sys.stderr, flush=True)
    os._exit(9)


class Device:
    """It runs behind the host, and is free at `busy_until`."""

    busy_until = 0.0
    is_recording = False

    @classmethod
    def run(cls, seconds):
        cls.busy_until = max(cls.busy_until, time.monotonic()) + seconds

    @classmethod
    def touch(cls):
        if cls.is_recording:
            harm("the device was used while a graph was being recorded")


class Graph:
    def capture_begin(self):
        Device.is_recording = True

    def capture_end(self):
        Device.is_recording = False

    def replay(self):
        torch.ones(2).sum()
        time.sleep(0.05)


class Stream:
    def query(self):
        Device.touch()
        return time.monotonic() >= Device.busy_until


class Event:
    def __init__(self, enable_timing):
        pass

    def record(self, stream):
        Device.touch()
        self.passed_at = max(Device.busy_until, time.monotonic())

    def query(self):
        Device.touch()
        return time.monotonic() >= self.passed_at

    def elapsed_time(self, later):
        if not later.query():
            harm("an event was read before the device had passed it")
        return (later.passed_at - self.passed_at) * 1e3


def graph():
    torch.cuda.CUDAGraph = Graph
    import fleetprof

    fleetprof.attach()
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    whole_step = Graph()
    whole_step.capture_begin()
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    whole_step.capture_end()
    while True:
        whole_step.replay()


def waits():
    dist.init_process_group("gloo")
    own_seconds = 0.1 if dist.get_rank() == 1 else 0.02
    host_wait = dist.Work.wait

    def stream_wait(work):
        """The ranks tell each other when their devices get here, and each stream waits for the last."""
        host_wait(work)
        Device.busy_until = arrival.item()

    dist.Work.wait = stream_wait
    stream, card = Stream(), type("Card", (), {"name": "stand-in", "uuid": "1", "total_memory": 1})
    vars(torch.cuda).update(
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: Device.is_recording,
        current_stream=lambda: stream,
        current_device=lambda: 0,
        device_count=lambda: 0,
        get_device_properties=lambda index: card,
        synchronize=lambda: harm("the hook waited for the device"),
        Event=Event,
    )
    import fleetprof

    fleetprof.attach()
    while True:
        fleetprof.step()
        Device.run(own_seconds)
        arrival = torch.tensor(Device.busy_until, dtype=torch.float64)
        dist.all_reduce(arrival, dist.ReduceOp.MAX, async_op=True).wait()
        # The queue of launches is full.
        time.sleep(max(Device.busy_until - 0.25 - time.monotonic(), 0))


globals()[sys.argv[1]]()

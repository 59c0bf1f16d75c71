"""Trains in a forked child, which multiprocessing ends with os._exit, three steps after tracing has begun."""

import multiprocessing
import sys
import time

import torch


def train():
    model = torch.nn.Linear(8, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        time.sleep(0.02)
        model(torch.ones(5, 8)).sum().backward()
        optimizer.step()

    while sys.modules["fleetprof._capture.profiler_lock"]._current is None:
        step()
    for _ in range(3):
        step()


worker = multiprocessing.get_context("fork").Process(target=train)
worker.start()
worker.join()
sys.exit(worker.exitcode)

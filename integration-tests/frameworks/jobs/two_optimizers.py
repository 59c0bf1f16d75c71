"""A PyTorch job that attaches itself, late. Each step uses two optimizers, and one of them calls its parent's step."""

import sys
import threading
import time

import torch

import fleetprof


class Derived(torch.optim.SGD):
    def step(self):
        super().step()


model = torch.nn.Linear(8, 4)
optimizers = [Derived([model.weight], lr=0.01), torch.optim.SGD([model.bias], lr=0.01)]
fleetprof.attach()
until_input_ends = threading.Thread(target=sys.stdin.read)
until_input_ends.start()
while until_input_ends.is_alive():
    time.sleep(0.02)
    model(torch.ones(5, 8)).sum().backward()
    for optimizer in optimizers:
        optimizer.step()

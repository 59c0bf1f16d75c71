"""Attaches and takes a step, and only then joins a group of two: late_group.py FRAMEWORK RANK ADDRESS.

It trains until its input ends.
"""

import sys
import threading
import time

import fleetprof

fleetprof.attach()
framework, rank, address = sys.argv[1], int(sys.argv[2]), sys.argv[3]
if framework == "torch":
    import torch

    step = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.01).step
    step()
    torch.distributed.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
else:
    import jax

    fleetprof.step()
    jax.distributed.initialize(address, num_processes=2, process_id=rank, cluster_detection_method="deactivate")

    def step():
        fleetprof.step()
        jax.numpy.ones(8).sum().block_until_ready()


until_input_ends = threading.Thread(target=sys.stdin.read)
until_input_ends.start()
while until_input_ends.is_alive():
    time.sleep(0.05)
    step()

"""A job for one GPU, unaware of fleetprof: job.py NAME FOLDER. It writes the end of each step to FOLDER/steps.

It ends once FOLDER/stop exists. DEVICE=cpu runs it smaller, to try the checks themselves.
"""

import os
import sys
import time
from pathlib import Path

NAME, FOLDER = sys.argv[1], Path(sys.argv[2])
DEVICE = os.environ.get("DEVICE", "cuda")
WIDTH = 4096 if DEVICE == "cuda" else 256


def make_model():
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(8))).to(DEVICE)
    return model, torch.optim.SGD(model.parameters(), lr=1e-6), torch.randn(WIDTH, WIDTH, device=DEVICE)


def training(model, optimizer, batch):
    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def eager():
    return training(*make_model())


def compiled():
    model, optimizer, batch = make_model()
    return training(torch.compile(model), optimizer, batch)


def graph():
    step = eager()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    whole_step = torch.cuda.CUDAGraph()
    with torch.cuda.graph(whole_step):
        step()
    return lambda: (whole_step.replay(), torch.cuda.synchronize())


def nccl():
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, init_method=f"file://{FOLDER}/store", rank=0, world_size=1)
    model, optimizer, batch = make_model()
    return training(torch.nn.parallel.DistributedDataParallel(model), optimizer, batch)


def input_bound():
    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(0.3)
                yield 0

    batches, step = iter(torch.utils.data.DataLoader(Slow())), eager()
    return lambda: (next(batches), step())


def launch_bound():
    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(300))).to(DEVICE)
    return training(model, torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(8, device=DEVICE))


def sync_bound():
    """The CPU's work after each layer would hide behind the next product, if it did not read a value first."""
    model, optimizer, batch = make_model()

    def read_and_work(layer, inputs, output):
        output[0, 0].item()
        time.sleep(0.002)

    for layer in model:
        layer.register_forward_hook(read_and_work)
    return training(model, optimizer, batch)


def jitted():
    weights = [jax.numpy.eye(WIDTH) for _ in range(8)]

    def loss(weights, batch):
        for weight in weights:
            batch = jax.numpy.tanh(batch @ weight)
        return batch.mean()

    @jax.jit
    def update(weights, batch):
        return [weight - 1e-6 * gradient for weight, gradient in zip(weights, jax.grad(loss)(weights, batch))]

    batch = jax.numpy.ones((WIDTH, WIDTH))

    def step():
        earlier = weights[0]
        weights[:] = update(weights, batch)
        earlier.block_until_ready()

    return step


if NAME == "jitted":
    import jax
else:
    import torch

step = globals()[NAME]()
with (FOLDER / "steps").open("w", buffering=1) as ends:
    while not (FOLDER / "stop").exists():
        step()
        print(time.time(), file=ends)

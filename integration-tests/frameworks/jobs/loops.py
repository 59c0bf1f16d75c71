"""PyTorch loops that differ from the plain one: loops.py NAME [STEPS]. Under torchrun the ranks share gradients."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

STEPS = int(sys.argv[2]) if len(sys.argv) > 2 else 10**6
BATCH = torch.ones(4, 8)
RANK = int(os.environ.get("RANK", 0))


class Net(nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.layers, self.seconds = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)), seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return self.layers(x)


def train(before, seconds=0.05):
    net = Net(seconds)
    model = nn.parallel.DistributedDataParallel(net) if dist.is_initialized() else net
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for step in range(STEPS):
        before(step, net)
        model(BATCH).mean().backward()
        optimizer.step()


def gan():
    """Five updates of the critic and one of the generator, in 140 ms."""
    critic, generator = Net(0.02), Net(0.02)
    optimizers = [torch.optim.SGD(net.parameters(), lr=0.001) for net in (critic, generator)]
    for _ in range(STEPS):
        for _ in range(5):
            critic(BATCH).mean().backward()
            optimizers[0].step()
        critic(generator(BATCH)).mean().backward()
        optimizers[1].step()


def inference():
    """No optimizer. A batch takes 80 ms, of which 30 are input."""
    net, normalize = Net(0.05).eval(), nn.Softmax(dim=1)
    with torch.inference_mode():
        for _ in range(STEPS):
            time.sleep(0.03)
            normalize(net(BATCH))


def warm_up():
    """The first 12 steps take 150 ms, and the rest 50."""
    train(lambda step, net: time.sleep(0.1 if step < 12 else 0))


def own_profiler():
    """The job profiles its own first 15 steps."""
    profile = torch.profiler.profile()
    profile.start()
    train(lambda step, net: profile.stop() if step == 15 else None)


def one_rank_pauses():
    train(lambda step, net: time.sleep(7 if step == 6 and RANK == 1 else 0))


def long_step():
    train(lambda step, net: time.sleep(4 if step == 6 else 0))


def evaluate(net, seconds):
    deadline = time.monotonic() + seconds
    with torch.no_grad():
        while time.monotonic() < deadline:
            net(BATCH)


def save_file(seconds):
    """As a library saves that the hooks do not know."""
    time.sleep(seconds)


def chores():
    """In each round of steps, rank 0 evaluates once and saves once while the others wait."""
    seconds, period = float(os.environ["CHORE_SECONDS"]), int(os.environ["CHORE_PERIOD"])

    def before(step, net):
        if RANK == 0 and step % period == period // 3:
            evaluate(net, seconds)
        if RANK == 0 and step % period == 2 * period // 3:
            save_file(seconds)
        if RANK == 0 and step % 25 == 24:
            torch.save(net.state_dict(), os.devnull)

    train(before, 0.1)


torch.set_num_threads(1)
if "WORLD_SIZE" in os.environ:
    dist.init_process_group("gloo")
globals()[sys.argv[1]]()
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()

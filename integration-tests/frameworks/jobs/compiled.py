"""Prints what Dynamo has compiled, case by case, as JSON: compiled.py STORE_FILE."""

import json
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch._dynamo import compiled_autograd
from torch._dynamo.utils import counters

dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=0, world_size=1)
model = torch.nn.Linear(8, 4)
batch = torch.ones(5, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
graphs = []


class Plain(torch.optim.Optimizer):
    """Unlike PyTorch's own, its step fits in one graph."""

    @torch.no_grad()
    def step(self):
        model.bias.mul_(0.9)


plain = Plain([model.bias], {})


def backend(graph, inputs):
    graphs.append(graph)
    return graph


def compiled(function, **options):
    return torch.compile(function, backend=backend, **options)


def train(forward=model, update=optimizer.step):
    forward(batch).sum().backward()
    update()


def whole_step():
    model(batch).sum().backward()
    optimizer.step()


def scale_and_update():
    model.weight.grad.mul_(0.5)
    optimizer.step()
    model.weight.grad.zero_()


def reduce_and_wait(x):
    doubled = x * 2
    dist.all_reduce(doubled, async_op=True).wait()
    return doubled + 1


def reduce_functionally(x):
    return functional.wait_tensor(functional.all_reduce(x * 2, "sum", dist.group.WORLD)) + 1


def compile_backward():
    enable = getattr(compiled_autograd, "_enable", None) or compiled_autograd.enable
    loss = model(batch).sum()
    with enable(lambda graph: compiled(graph, fullgraph=True)):
        loss.backward()
    optimizer.step()


cases = {
    "model": lambda: train(forward=compiled(model, fullgraph=True)),
    "optimizer": lambda: train(update=compiled(optimizer.step)),
    "around the optimizer": lambda: train(update=compiled(scale_and_update)),
    "whole step": lambda: compiled(whole_step)(),
    "one graph": lambda: (compiled(lambda: plain.step(), fullgraph=True)(), train()),
    "wait": lambda: (compiled(reduce_and_wait)(batch), train()),
    "functional wait": lambda: (compiled(reduce_functionally, fullgraph=True)(batch), train()),
    "compiled autograd": compile_backward,
}
train()
report = {}
for name, case in cases.items():
    torch._dynamo.reset()
    counters.clear()
    graphs.clear()
    optimizer.zero_grad()
    for _ in range(4):
        case()
    report[name] = {"graphs": len(graphs), "frames": counters["frames"]["total"]}
hook = sys.modules["fleetprof._worker.attachment"].current() if "fleetprof" in sys.modules else None
print(json.dumps({"cases": report, "last_step": hook and hook.controller.last_step}))

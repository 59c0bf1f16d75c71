"""Compiles models of many forms, before a capture and in one. Prints for each what the capture changed, as JSON."""

import json

import torch
from torch import nn
from torch._dynamo.utils import counters

from fleetprof._capture.tracer import Options
from fleetprof._torch.hooks import tracer


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)

    def forward(self, x):
        return self.up(x).sin()


class OwnCall(Block):
    """As the layers of Hugging Face's models."""

    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs)


class Broken(Block):
    def forward(self, x):
        torch._dynamo.graph_break()
        return self.up(x).cos()


def compiled(model, **options):
    return torch.compile(model, backend="eager", **options)


def in_place(model):
    model.compile(backend="eager")
    return model


def hooked(model):
    model.up.register_forward_hook(lambda module, inputs, output: output + 1)
    return model


def compiles(model, *captures):
    """The frames and graphs compiled, with one call for each of `captures`, which says whether the call is traced."""
    torch._dynamo.reset()
    counters.clear()
    tracer._times_modules = True
    results = []
    for is_traced in captures:
        if is_traced:
            tracer.start(Options())
        results.append(model(torch.ones(2, 4)))
        if is_traced:
            tracer.stop()
    assert all(torch.equal(result, results[0]) for result in results)
    return counters["frames"]["total"] + counters["stats"]["unique_graphs"]


inner = Block()
cases = {
    "whole": compiled(nn.Sequential(Block(), nn.ReLU()), fullgraph=True),
    "by block": nn.Sequential(compiled(Block()), nn.ReLU()),
    "in place": nn.Sequential(in_place(Block())),
    "graph break": compiled(nn.Sequential(Broken(), Block())),
    "own call": compiled(nn.Sequential(OwnCall(), OwnCall()), fullgraph=True),
    "own call by block": nn.Sequential(compiled(OwnCall())),
    "explicit call": compiled(lambda x: inner.__call__(x) + 1),
    "hooked": compiled(hooked(Block())),
}
report = {}
for name, model in cases.items():
    report[name] = {
        "compiled_before": compiles(model, False, True, False),
        "compiled_in_capture": compiles(model, True, False, True),
        "alone": compiles(model, False),
        "times_modules": tracer._times_modules,
    }
print(json.dumps(report))

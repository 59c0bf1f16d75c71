"""Models for framework_puppet.py, which runs this file among its own names."""

import copy
import gc
import pickle
import time
import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.inside = lambda: None

    def forward(self, x):
        self.inside()
        return x + self.mlp(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        x = self.h[0](x)
        return checkpoint(self.h[1], x, use_reentrant=False)


net = nn.DataParallel(Net())
other = nn.Sequential(nn.Linear(8, 8))
twin = nn.Sequential(nn.Linear(8, 8))


def run_models():
    time.sleep(0.02)
    nn.MSELoss()(twin(other(net(torch.ones(2, 8)))), torch.zeros(2, 8)).backward()


def check_that_the_job_sees_no_change():
    """For the midst of a capture."""
    layer = nn.Linear(8, 8)
    batch = torch.ones(2, 8)
    assert torch.equal(layer(batch), layer.forward(batch))
    assert torch.equal(pickle.loads(pickle.dumps(layer))(input=batch), copy.deepcopy(layer)(batch))
    assert torch.equal(torch.fx.symbolic_trace(other)(batch), other(batch))
    try:
        layer(torch.ones(3))
    except RuntimeError:
        pass
    else:
        raise AssertionError("the module's error was lost")
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None

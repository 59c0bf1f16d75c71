"""Traces each case on the CPU into FOLDER/NAME.json, and prints the flops that PyTorch itself counts for it."""

import json
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def tensor(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, requires_grad=True)


def mixed_precision() -> torch.Tensor:
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return torch.mm(tensor(8, 16), tensor(16, 4))


def attention(is_causal: bool) -> torch.Tensor:
    query, key, value = tensor(2, 4, 32, 16), tensor(2, 2, 32, 16), tensor(2, 2, 32, 16)
    return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal, enable_gqa=True)


CASES: dict[str, Callable[[], torch.Tensor]] = {
    "linear": lambda: nn.Linear(16, 24)(tensor(3, 5, 16)),
    "batched": lambda: torch.baddbmm(tensor(3, 50, 70), tensor(3, 50, 60), tensor(3, 60, 70)) @ tensor(3, 70, 2),
    "mixed_precision": mixed_precision,
    "first_convolution": lambda: nn.Conv2d(3, 8, (3, 5), stride=2, padding=(1, 2))(torch.randn(2, 3, 17, 20)),
    "dilated": lambda: nn.Conv1d(4, 6, 3, dilation=2, padding="same")(tensor(2, 4, 19)),
    "volume": lambda: nn.Conv3d(2, 3, 2)(tensor(2, 2, 5, 6, 7)),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, stride=2)(tensor(2, 4, 7, 7)),
    "grouped": lambda: nn.Conv2d(8, 8, 3, groups=4).requires_grad_(False)(tensor(2, 8, 9, 9)),
    "attention": lambda: attention(is_causal=False),
    "causal": lambda: attention(is_causal=True),
}

counts = {}
for name, case in CASES.items():
    with FlopCounterMode(display=False) as counter:
        case().sum().backward()
    counts[name] = counter.get_total_flops()
    with torch.profiler.profile(record_shapes=True) as profiler:
        case().sum().backward()
    profiler.export_chrome_trace(f"{sys.argv[1]}/{name}.json")
print(json.dumps(counts))

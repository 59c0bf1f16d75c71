"""Runs a script that imports `fully_shard` by today's name, also on a PyTorch that has it only under its first one."""

import runpy
import sys

import torch.distributed.fsdp
from torch.distributed._composable.fsdp import fully_shard

vars(torch.distributed.fsdp).setdefault("fully_shard", fully_shard)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")

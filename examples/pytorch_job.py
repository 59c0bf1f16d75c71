"""A data-parallel PyTorch job whose last rank has a slow loader: torchrun --nproc-per-node 2 pytorch_job.py [STEPS]"""

import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Batches(Dataset[torch.Tensor]):  # type: ignore[misc]
    def __len__(self) -> int:
        return int(sys.argv[1]) if len(sys.argv) > 1 else 20

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.12 if dist.get_rank() == dist.get_world_size() - 1 else 0.02)
        return torch.randn(64, 512)


dist.init_process_group("gloo")
layers = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in DataLoader(Batches(), batch_size=None):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()

"""A pipeline over gloo's send and recv, with a stage a rank: pipeline.py OUT_FOLDER HEAVY_RANK."""

import sys
import time

import torch
import torch.distributed as dist


class Stage(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seconds):
        time.sleep(seconds)
        return x + 1


dist.init_process_group("gloo")
rank, last = dist.get_rank(), dist.get_world_size() - 1
with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=8, repeat=1)) as trace:
    for _ in range(10):
        x = torch.zeros(1000)
        for _ in range(4):
            if rank > 0:
                dist.recv(x, rank - 1)
            x = Stage.apply(x, 0.04 if rank == int(sys.argv[2]) else 0.01)
            if rank < last:
                dist.send(x, rank + 1)
        dist.all_reduce(x)
        trace.step()
trace.export_chrome_trace(f"{sys.argv[1]}/rank{rank}.json")
dist.destroy_process_group()

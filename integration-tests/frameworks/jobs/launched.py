"""Two ranks under any launcher, of which rank 1 has 100 ms more input: launched.py STORE STEPS [ray]."""

import os
import sys
import time

import torch
import torch.distributed as dist

STORE, STEPS = [argument for argument in sys.argv[1:] if not argument.startswith("--")][:2]


def train(rank):
    torch.set_num_threads(1)
    restart = os.environ.get("SLURM_RESTART_COUNT", "")
    dist.init_process_group("gloo", init_method=f"file://{STORE}{restart}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(int(STEPS)):
        time.sleep(0.12 if rank == 1 else 0.02)
        model(torch.ones(8)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()


if sys.argv[-1] == "ray":
    import ray

    @ray.remote
    class Rank:
        def train(self, rank):
            train(rank)

    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
    actors = [Rank.remote(), Rank.remote()]
    ray.get([actor.train.remote(rank) for rank, actor in enumerate(actors)])
else:
    train(
        int(next(os.environ[name] for name in ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID") if name in os.environ))
    )

"""Three ranks that call gloo in every way, from Python and from C++: gloo_groups.py RANK STORE_FILE STEPS [ANYTHING].

Each call has a size of its own, by which a test knows it. With ATTACH_LATE=1, it attaches once its groups are made.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

torch.set_num_threads(1)
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=3)
ends = dist.new_group([0, 2], group_desc="ends")
tail = dist.new_group([1, 2], group_desc="tail")
if os.environ.get("ATTACH_LATE"):
    import fleetprof

    fleetprof.attach()
model = torch.nn.Linear(4, 5)
if rank != 1:
    model = torch.nn.parallel.DistributedDataParallel(model, process_group=ends)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(int(sys.argv[3])):
    model(torch.ones(2, 4)).sum().backward()
    dist.broadcast(torch.ones(3, dtype=torch.int64), 1)
    dist.all_gather_into_tensor(torch.empty(21), torch.ones(7))
    dist.reduce_scatter_tensor(torch.empty(4), torch.ones(12))
    dist.all_to_all_single(torch.empty(9), torch.ones(9))
    if rank != 0:
        functional.wait_tensor(functional.all_reduce(torch.ones(11, dtype=torch.bfloat16), "sum", tail))
        # Within this group, these two are ranks 0 and 1.
        (dist.send if rank == 1 else dist.recv)(torch.ones(13, dtype=torch.float16), 3 - rank, group=tail)
    ring = [
        dist.P2POp(dist.isend, torch.ones(17), (rank + 1) % 3),
        dist.P2POp(dist.irecv, torch.ones(17), (rank - 1) % 3),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    dist.barrier()
    optimizer.step()
dist.destroy_process_group()

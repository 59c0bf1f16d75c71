"""Four ranks that all-reduce 2 MB in the rows and the columns of a mesh, without end: gloo_mesh.py RANK STORE_FILE."""

import sys

import torch
import torch.distributed as dist

torch.set_num_threads(1)
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=4)
groups = [(ranks, dist.new_group(ranks)) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
model = torch.nn.Linear(512, 512)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
payload = torch.zeros(500_000)

while True:
    model(torch.ones(1024, 512)).mean().backward()
    for ranks, group in groups:
        if rank in ranks:
            dist.all_reduce(payload, group=group)
    optimizer.step()

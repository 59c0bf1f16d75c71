"""One of two ranks of a data-parallel JAX job, in which rank 1 has a slow loader: jax_job.py RANK"""

import sys
import time

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

rank = int(sys.argv[1])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize("localhost:22500", num_processes=2, process_id=rank, cluster_detection_method="deactivate")
mesh = Mesh(np.array(jax.devices()), ("data",))


def loss(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return (jax.nn.relu(batch @ weights) ** 2).mean()


train = jax.jit(lambda weights, batch: weights - 0.01 * jax.grad(loss)(weights, batch))
weights = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec()), np.eye(512, dtype=np.float32))
for step in range(20):
    with jax.profiler.StepTraceAnnotation("train", step_num=step):
        time.sleep(0.12 if rank == 1 else 0.02)
        rows = np.random.default_rng(step).standard_normal((64, 512), dtype=np.float32)
        batch = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("data")), rows)
        weights = train(weights, batch).block_until_ready()
jax.distributed.shutdown()

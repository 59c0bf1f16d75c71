"""One of two ranks of a data-parallel TensorFlow job, in which rank 1 has a slow loader: tensorflow_job.py RANK"""

import json
import os
import sys
import time

import tensorflow as tf

rank = int(sys.argv[1])
cluster = {"worker": ["localhost:22510", "localhost:22511"]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights = tf.Variable(tf.eye(512))


def gradient(batch: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.relu(batch @ weights) ** 2)
    return tape.gradient(loss, weights)


def update(batch: tf.Tensor) -> None:
    weights.assign_sub(0.01 * strategy.reduce("MEAN", strategy.run(gradient, args=(batch,)), axis=None))


train = tf.function(update)
for step in range(20):
    with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
        time.sleep(0.12 if rank == 1 else 0.02)
        train(tf.random.normal((64, 512)))

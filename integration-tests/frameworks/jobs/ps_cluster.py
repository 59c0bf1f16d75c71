"""One task of a between-graph TensorFlow cluster: ps_cluster.py JOB INDEX. It trains until it is ended."""

import sys
import time

import fleetprof

fleetprof.attach()

import numpy as np  # noqa: E402
import tensorflow.compat.v1 as tf  # noqa: E402

tf.disable_eager_execution()
job, index = sys.argv[1], int(sys.argv[2])
spec = tf.train.ClusterSpec({"ps": ["localhost:21100"], "worker": ["localhost:21110", "localhost:21111"]})
server = tf.distribute.Server(spec, job, index)
if job == "ps":
    server.join()

with tf.device(tf.train.replica_device_setter(cluster=spec, worker_device=f"/job:worker/task:{index}")):
    features = tf.placeholder(tf.float32, [None, 64], "features")
    kernel = tf.get_variable("hidden/kernel", [64, 32], use_resource=False)
    loss = tf.reduce_mean(tf.square(tf.matmul(features, kernel, name="hidden/MatMul")), name="loss")
    train = tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.get_or_create_global_step())

manager = tf.train.SessionManager(ready_op=tf.report_uninitialized_variables(), recovery_wait_secs=0.2)
start = tf.global_variables_initializer()
session = manager.prepare_session(server.target, start) if index == 0 else manager.wait_for_session(server.target)
with session:
    session.run(train, {features: np.ones((16, 64))})
    print("training", flush=True)
    while True:
        session.run(train, {features: np.ones((16, 64))})
        time.sleep(0.05)

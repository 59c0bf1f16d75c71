"""One task of a TensorFlow cluster with two parameter servers: two_servers.py JOB INDEX. It never ends."""

import sys

import fleetprof

fleetprof.attach()

import numpy as np  # noqa: E402
import tensorflow.compat.v1 as tf  # noqa: E402

tf.disable_eager_execution()
job, index = sys.argv[1], int(sys.argv[2])
addresses = {"ps": ["localhost:21200", "localhost:21201"], "worker": ["localhost:21210", "localhost:21211"]}
spec = tf.train.ClusterSpec(addresses)
server = tf.distribute.Server(spec, job, index)
if job == "ps":
    server.join()

with tf.device(tf.train.replica_device_setter(cluster=spec, worker_device=f"/job:worker/task:{index}")):
    hidden = features = tf.placeholder(tf.float32, [None, 256], "features")
    for layer in range(2):
        hidden = tf.tanh(tf.matmul(hidden, tf.get_variable(f"kernel{layer}", [256, 256], use_resource=False)))
    train = tf.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_mean(tf.square(hidden)))

manager = tf.train.SessionManager(ready_op=tf.report_uninitialized_variables(), recovery_wait_secs=0.2)
start = tf.global_variables_initializer()
session = manager.prepare_session(server.target, start) if index == 0 else manager.wait_for_session(server.target)
batch = np.ones((1024, 256), np.float32)
session.run(train, {features: batch})
print("training", flush=True)
while True:
    session.run(train, {features: batch})

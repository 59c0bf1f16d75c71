"""A one-process TensorFlow job that runs each line of its input as Python, and answers "ok"."""

import sys

import numpy as np
import tensorflow.compat.v1 as tf

import fleetprof

fleetprof.attach()
tf.disable_eager_execution()
features = tf.placeholder(tf.float32, [None, 8], "features")
kernel = tf.get_variable("kernel", [8, 4])
loss = tf.reduce_sum(tf.matmul(features, kernel, name="product"), name="loss")
train = tf.train.GradientDescentOptimizer(0.01).minimize(loss)
batch = tf.random_uniform([5, 8], name="batch")
start, saver, session = tf.global_variables_initializer(), tf.train.Saver(), tf.Session()
session.run(start)


def step(rows=5, **options):
    return session.run([train, loss], {features: np.ones((rows, 8))}, **options)


for line in sys.stdin:
    exec(line)
    print("ok", flush=True)

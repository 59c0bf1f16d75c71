"""A loop with no step markers, whose steps take 60 ms: unmarked.py jax|tensorflow. A lighter function runs beside."""

import sys
import time

if sys.argv[1] == "jax":
    import jax

    weights = [jax.numpy.eye(128)] * 3

    @jax.jit
    def train_step(weights):
        return [weight @ weight for weight in weights]

    @jax.jit
    def norm(weight):
        return weight.sum()

    def step():
        return float(norm(train_step(weights)[0])) + float(norm(weights[0]))
else:
    import tensorflow as tf

    weights = [tf.Variable(tf.eye(128)) for _ in range(3)]

    @tf.function
    def train_step():
        return tf.add_n([weight.assign(weight @ weight) for weight in weights])

    @tf.function
    def norm(weight):
        return tf.reduce_sum(weight)

    def step():
        return float(norm(train_step())) + float(norm(tf.eye(128)))


while True:
    time.sleep(0.06)
    step()

"""A profiler server inside the job, for TensorFlow's and JAX's own clients."""

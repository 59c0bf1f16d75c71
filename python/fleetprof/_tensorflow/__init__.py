"""TensorFlow 1 and 2. Nothing here imports it before the job does."""

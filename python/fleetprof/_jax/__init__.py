"""JAX. Nothing here imports it before the job does."""

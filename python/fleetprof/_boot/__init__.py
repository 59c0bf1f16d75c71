"""The folder that `fleetprof run` puts on PYTHONPATH, for its `sitecustomize`."""

"""tfprof's Python classes, over the TensorFlow 1 hook and the `fleetprof` program."""

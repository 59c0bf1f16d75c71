"""The hooks of Keras 3, on any backend."""

"""Reads the stack of the training thread from a side thread."""

"""Handing a capture over when the process ends."""

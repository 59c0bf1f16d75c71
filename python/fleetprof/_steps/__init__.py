"""What is measured of every step, with or without a capture."""

"""This process as a worker: who it is, which framework trains, and what the agent has asked of it."""

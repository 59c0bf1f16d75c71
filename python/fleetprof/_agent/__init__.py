"""The connection to the host's agent, and what is sent over it."""

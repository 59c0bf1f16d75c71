"""One session's tracing, whatever the framework."""

"""SQL over a profile, with DuckDB."""

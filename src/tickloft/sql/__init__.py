"""DuckDB over one version of a store."""

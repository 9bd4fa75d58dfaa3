"""Connections to PostgreSQL, MySQL and DuckDB files."""

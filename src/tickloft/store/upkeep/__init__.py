"""Compaction, pruning and backups."""

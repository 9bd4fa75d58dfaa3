"""Boursorama's archive of page snapshots: a pickled pandas frame a list, every ten minutes."""

VENDOR = "boursorama"

"""Changing what is stored on purpose: rename, delist, describe, fix and delete."""

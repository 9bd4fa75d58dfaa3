"""The write path: check feeds against what is stored, stage files, commit."""

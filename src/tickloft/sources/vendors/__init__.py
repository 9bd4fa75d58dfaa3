"""Market-data vendors: what they share, and one module for each."""

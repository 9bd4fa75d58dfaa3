"""Pure functions over frames and arrays. No I/O."""

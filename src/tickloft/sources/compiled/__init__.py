"""A compiled parser of plain CSV text, for imports large enough to repay loading Numba."""

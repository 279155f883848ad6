"""Statistics, comparison of runs, and the choice of N. No I/O."""

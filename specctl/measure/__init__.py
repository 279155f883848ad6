"""Drive one server: load, counters and output checks. Knows nothing of containers."""

"""The run folder: everything that a run measured, and the list of runs."""

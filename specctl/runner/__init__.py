"""Carry out a plan: here, across GPUs, or on Slurm."""

"""Resolve every name in a recipe to what it stands for today."""

"""Shared recipes: finding, pulling and publishing them, and consent to run them."""

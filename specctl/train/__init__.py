"""The stages of training a draft."""

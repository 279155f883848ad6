"""Holding one setting on other engines against the engine that it was measured on."""

"""The recipe: its model, YAML with line numbers, and importers."""

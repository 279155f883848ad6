"""The recipe: its model, and YAML with line numbers."""

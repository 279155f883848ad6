"""From a dataset's name or file to a seeded sample of prompts."""

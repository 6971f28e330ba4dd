"""The jobs that learn from human feedback."""

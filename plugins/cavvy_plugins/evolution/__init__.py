"""The built-in strategies for population-based training."""

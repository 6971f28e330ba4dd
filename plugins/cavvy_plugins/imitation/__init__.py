"""The built-in imitation methods."""

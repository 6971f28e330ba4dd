"""The built-in explorers."""
